"""One module per stage. A stage plans, runs and stores; the mathematics is in `bte`."""

"""Reading JaxAHT's files: its held-out YAMLs, its checkpoints and its names."""

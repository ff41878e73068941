"""Speed and size targets, each measured as a ratio within one run."""

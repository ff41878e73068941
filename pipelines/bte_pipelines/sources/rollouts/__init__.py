"""Episodes that policies play in a compiled game."""

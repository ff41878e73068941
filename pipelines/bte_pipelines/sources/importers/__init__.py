"""Making a study of episodes that were recorded elsewhere."""

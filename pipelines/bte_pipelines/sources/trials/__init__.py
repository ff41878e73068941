"""BoxNet trials in the lake: playing them, storing them and reading them back."""

"""Intervals and tests, for any data."""

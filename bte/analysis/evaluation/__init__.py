"""Scoring agents against a roster."""

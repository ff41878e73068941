"""Policies: pure functions from an observation to a distribution over actions."""

"""Comparing the levels of any factor: means, contrasts and what predicts a metric."""

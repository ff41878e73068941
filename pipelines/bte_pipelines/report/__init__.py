"""Sentences, text tables and the page."""

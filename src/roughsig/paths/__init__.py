"""Paths as values: the input gate, rough paths and transforms."""

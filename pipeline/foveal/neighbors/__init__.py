"""Exact and approximate all-pairs nearest neighbors."""

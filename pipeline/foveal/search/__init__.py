"""Nearest-neighbor queries against one snapshot."""

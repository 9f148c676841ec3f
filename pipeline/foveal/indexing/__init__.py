"""Synchronization of an index with its source."""

"""Garbage collection, compaction, verification, export and import."""

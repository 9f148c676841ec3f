"""Locations on any file system, and table readers and writers."""

"""The kinds of source that an index can mirror."""

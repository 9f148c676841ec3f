"""Detection and grouping of duplicate items."""

"""Pictures of an index's items, and self-contained HTML pages that show them."""

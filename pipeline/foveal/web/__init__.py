"""The search page and its JSON API. This package holds only presentation and access control."""

"""The stored format: manifests, transactions, rows, segments and maps."""

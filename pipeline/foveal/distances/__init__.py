"""Block distances, z-normalized fusion and top-k selection."""

"""Image segmentation algorithms, and statistics of the resulting regions."""

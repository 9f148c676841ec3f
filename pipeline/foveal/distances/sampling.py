"""Seeded random samples of items, for statistics that are too expensive to compute exactly."""

import numpy as np

#: The number of sampled items from which a query's distance mean and variance are estimated.
STATISTICS_SAMPLE_SIZE = 2000


def sample_positions(item_count: int, sample_size: int, seed: int = 0) -> np.ndarray:
    """Return up to `sample_size` distinct random item ordinals below `item_count`, sorted."""
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(item_count, min(sample_size, item_count), replace=False))

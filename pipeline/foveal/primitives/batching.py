"""Division of a sequence into consecutive parts."""

from math import ceil


def make_batch_slices(length: int, batch_size: int) -> list[slice]:
    """Return slices of `batch_size` elements that cover `length`; the last may be shorter."""
    starts = range(0, length, batch_size)
    return [slice(start, min(start + batch_size, length)) for start in starts]


def split_evenly(length: int, max_size: int) -> list[range]:
    """Return the fewest ranges of at most `max_size` that cover `length`, of near-equal sizes."""
    range_count = ceil(length / max_size)
    return [
        range(length * i // range_count, length * (i + 1) // range_count)
        for i in range(range_count)
    ]

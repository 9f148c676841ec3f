"""Precision and recall of detected shot boundaries."""

from bisect import bisect_left
from collections.abc import Sequence


def score_boundaries(
    boundaries: Sequence[int], transitions: Sequence[tuple[int, int]], tolerance: int = 2
) -> dict[str, float]:
    """Compare detected shot boundaries with ground-truth transitions.

    Each transition matches at most one boundary, and the matching has the maximum size.

    Parameters
    ----------
    boundaries : sequence of int
        The first frame of each detected shot after the first.
    transitions : sequence of (int, int)
        The first and last frame of each true transition.
    tolerance : int
        The maximum distance in frames between a transition and a boundary that matches it.

    Returns
    -------
    dict
        `precision`, `recall` and `f1` are in [0, 1], and are 1 if their denominator is 0.
        `correct`, `found` and `transitions` count the matches, the boundaries and the transitions.
    """
    unmatched_boundaries = sorted(boundaries)
    # The greedy choice is optimal: in order of last frame, each transition matches the earliest
    # boundary within its range.
    for first_frame, last_frame in sorted(transitions, key=lambda transition: transition[1]):
        i = bisect_left(unmatched_boundaries, first_frame - tolerance)
        if i < len(unmatched_boundaries) and unmatched_boundaries[i] <= last_frame + tolerance:
            del unmatched_boundaries[i]
    match_count = len(boundaries) - len(unmatched_boundaries)
    total_count = len(boundaries) + len(transitions)
    return {
        "precision": match_count / len(boundaries) if len(boundaries) else 1.0,
        "recall": match_count / len(transitions) if len(transitions) else 1.0,
        "f1": 2 * match_count / total_count if total_count else 1.0,
        "correct": match_count,
        "found": len(boundaries),
        "transitions": len(transitions),
    }

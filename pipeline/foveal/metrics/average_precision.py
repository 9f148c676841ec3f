"""Average precision (AP), from complete or from sampled relevance judgments.

A judgment is 1 (relevant), -1 (not relevant) or 0 (not judged).
"""

from typing import NamedTuple, Self

import numpy as np

from foveal.errors import InvalidInputError

# The smoothing constant of trec_eval and sample_eval.
_EPSILON = 1e-5


class RankedHits(NamedTuple):
    """The precision at each hit of one or more rankings. A hit is a retrieved relevant item.

    Attributes
    ----------
    query_indices : ndarray of int, shape (hit_count,)
        The ranking that each hit belongs to.
    true_positive_counts : ndarray of int, shape (hit_count,)
        The number of hits of that ranking up to and including this one.
    precisions : ndarray of float64, shape (hit_count,)
        The precision of the ranking when it is cut off after this hit.
    """

    query_indices: np.ndarray
    true_positive_counts: np.ndarray
    precisions: np.ndarray

    @classmethod
    def from_hit_mask(cls, hit_mask: np.ndarray) -> Self:
        """Collect the hits of a Boolean (query_count, rank_count) `hit_mask`, in rank order."""
        query_indices, rank_indices = np.nonzero(hit_mask)
        first_hit_indices = np.searchsorted(query_indices, query_indices)
        true_positive_counts = np.arange(1, len(query_indices) + 1) - first_hit_indices
        return cls(query_indices, true_positive_counts, true_positive_counts / (rank_indices + 1))

    @classmethod
    def from_scores(
        cls, positive_scores: np.ndarray, negative_scores: np.ndarray, negative_weight: float = 1
    ) -> Self:
        """Collect the hits of one ranking by descending score.

        Items with equal scores are retrieved together, as in scikit-learn's
        `average_precision_score`.

        Parameters
        ----------
        positive_scores, negative_scores : ndarray of float, one-dimensional
            The scores of the relevant items and of the other items, in any order.
        negative_weight : float
            The weight of a negative item relative to a positive one.
        """
        positives, negatives = np.sort(positive_scores), np.sort(negative_scores)
        true_positive_counts = len(positives) - np.searchsorted(positives, positives)
        false_positive_counts = len(negatives) - np.searchsorted(negatives, positives)
        retrieved_weights = true_positive_counts + negative_weight * false_positive_counts
        precisions = true_positive_counts / retrieved_weights
        return cls(np.zeros(len(positives), np.intp), true_positive_counts, precisions)

    def compute_average_precisions(self, relevant_counts: np.ndarray) -> np.ndarray:
        """Return the AP of each ranking, as trec_eval computes it.

        Parameters
        ----------
        relevant_counts : ndarray of int, shape (query_count,)
            The number of items that are relevant to each query, retrieved or not.

        Returns
        -------
        ndarray of float64, shape (query_count,)
            The sum of the precisions at the hits divided by the number of relevant items, in
            [0, 1]. It is 0 for a query without relevant items.
        """
        precision_sums = np.bincount(self.query_indices, self.precisions, len(relevant_counts))
        return precision_sums / np.maximum(relevant_counts, 1)


def compute_inferred_average_precision(
    ranked_judgments: np.ndarray,
    ranked_strata: np.ndarray,
    pool_judgments: np.ndarray,
    pool_strata: np.ndarray,
    depth: int | None = None,
) -> float:
    """Estimate AP when only a random sample of each stratum of a pool was judged.

    The pool is the set of items from which those to judge were sampled.

    With one stratum the result is trec_eval's infAP (Yilmaz and Aslam 2006). With several it is
    xinfAP (Yilmaz, Kanoulas and Aslam 2008) as NIST's sample_eval computes it, which divides by at
    most `depth` relevant items because no ranking could contain more.

    Parameters
    ----------
    ranked_judgments, ranked_strata : ndarray of int, shape (rank_count,)
        The judgment and the stratum of each ranked item, in rank order. Strata are numbered from
        1, and 0 means that the item is outside the pool.
    pool_judgments, pool_strata : ndarray of int, shape (pool_size,)
        The judgment and the stratum of every pooled item, ranked or not.
    depth : int, optional
        The number of ranks to evaluate. The default is all of them.

    Returns
    -------
    float
        The inferred AP.
    """
    ranked_judgments, ranked_strata = ranked_judgments[:depth], ranked_strata[:depth]
    judged_mask, hit_mask = ranked_judgments != 0, ranked_judgments > 0
    strata = np.unique(pool_strata[pool_strata > 0])
    if not np.isin(ranked_strata[judged_mask], strata).all():
        raise InvalidInputError(
            "a judged item of the ranking is in no stratum of the pool; "
            "give every judged item a stratum of 1 or more"
        )
    is_stratified = len(strata) > 1
    # Where nothing was judged, sample_eval assumes a precision of 1/3 and trec_eval assumes 1/2.
    smoothing = (3 if is_stratified else 2) * _EPSILON

    hit_indices = np.flatnonzero(hit_mask)
    estimated_relevant_above = np.zeros(len(hit_indices))
    hit_weights = np.zeros(len(hit_indices))
    estimated_relevant_count = 0.0
    for stratum in strata:
        stratum_mask = ranked_strata == stratum
        # For each hit, count the stratum's pooled, judged and relevant items that rank above it.
        pooled_counts, judged_counts, relevant_counts = (
            np.searchsorted(np.flatnonzero(mask), hit_indices)
            for mask in (stratum_mask, stratum_mask & judged_mask, stratum_mask & hit_mask)
        )
        relevant_fractions = (relevant_counts + _EPSILON) / (judged_counts + smoothing)
        estimated_relevant_above += pooled_counts * relevant_fractions
        judgments = pool_judgments[pool_strata == stratum]
        inverse_sampling_rate = len(judgments) / max(int(np.count_nonzero(judgments)), 1)
        hit_weights[stratum_mask[hit_indices]] = inverse_sampling_rate
        estimated_relevant_count += inverse_sampling_rate * np.count_nonzero(judgments > 0)
    if is_stratified and depth is not None:
        estimated_relevant_count = min(estimated_relevant_count, depth)
    estimated_precisions = (1 + estimated_relevant_above) / (hit_indices + 1)
    return float(hit_weights @ estimated_precisions / max(estimated_relevant_count, 1))

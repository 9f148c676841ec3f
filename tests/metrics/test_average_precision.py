import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.metrics.average_precision import compute_inferred_average_precision
from foveal.metrics.retrieval import compute_average_precisions

DEPTHS = st.none() | st.integers(1, 40)
ITEM_COUNT = 60
RETRIEVED_COUNT = 50


def make_random_judgments(seed, stratum_count):
    """Return the judgments and the strata of `ITEM_COUNT` items in ranked order.

    Only the first `RETRIEVED_COUNT` items are retrieved. Every stratum has at least one item.
    """
    rng = np.random.default_rng(seed)
    random_strata = rng.integers(stratum_count + 1, size=ITEM_COUNT - stratum_count)
    strata = np.concatenate([random_strata, np.arange(1, stratum_count + 1)])
    judgments = rng.choice([1, -1, 0], ITEM_COUNT, p=rng.dirichlet([2, 2, 2]))
    return np.where(strata > 0, judgments, 0), strata


def compute_exact_ap(judgments, depth=None):
    """Return the AP of the first `depth` items, relative to all relevant items of `judgments`."""
    hit_mask = judgments[None] > 0
    return compute_average_precisions(hit_mask[:, :depth], hit_mask.sum(axis=1)).item()


def infer_ap_of_retrieved_items(judgments, strata, depth):
    return compute_inferred_average_precision(
        judgments[:RETRIEVED_COUNT], strata[:RETRIEVED_COUNT], judgments, strata, depth
    )


def compute_reference_xinfap(judgments, strata, depth):
    """Return xinfAP, computed directly from its definition, and the estimated relevant count.

    xinfAP is the mean of the strata's mean estimated precisions, weighted by the estimated number
    of relevant items in each stratum.
    """
    weighted_sum = relevant_count = 0
    for stratum in set(strata) - {0}:
        stratum_judgments = judgments[strata == stratum]
        if 1 not in stratum_judgments:
            continue
        precision_sum = 0
        for rank in np.flatnonzero((judgments[:depth] == 1) & (strata[:depth] == stratum)):
            relevant_count_above = 0
            for other_stratum in set(strata) - {0}:
                judgments_above = judgments[:rank][strata[:rank] == other_stratum]
                fraction = (sum(judgments_above == 1) + 1e-5) / (sum(judgments_above != 0) + 3e-5)
                relevant_count_above += len(judgments_above) * fraction
            precision_sum += (1 + relevant_count_above) / (rank + 1)
        relevant_fraction = np.mean(stratum_judgments[stratum_judgments != 0] == 1)
        stratum_relevant_count = len(stratum_judgments) * relevant_fraction
        weighted_sum += stratum_relevant_count * precision_sum / sum(stratum_judgments == 1)
        relevant_count += stratum_relevant_count
    return weighted_sum / relevant_count if relevant_count else 0, relevant_count


@given(st.integers(0, 9999), DEPTHS)
def test_ap_and_single_stratum_inferred_ap_match_trec_eval(seed, depth):
    judgments, strata = make_random_judgments(seed, stratum_count=1)
    trec_grades = {1: 1, -1: 0, 0: -1}
    qrels = {str(item): trec_grades[judgments[item]] for item in np.flatnonzero(strata)}
    run = {str(item): -float(item) for item in range(depth or RETRIEVED_COUNT)}
    evaluator = pytrec_eval.RelevanceEvaluator({"topic": qrels}, {"map", "infAP"})
    expected = evaluator.evaluate({"topic": run})["topic"]

    actual = {
        "map": compute_exact_ap(judgments, depth or RETRIEVED_COUNT),
        "infAP": infer_ap_of_retrieved_items(judgments, strata, depth),
    }
    assert actual == pytest.approx(expected, abs=1e-9)


@given(st.integers(0, 9999), st.integers(2, 4), DEPTHS)
def test_stratified_inferred_ap_matches_its_definition(seed, stratum_count, depth):
    judgments, strata = make_random_judgments(seed, stratum_count)
    expected, relevant_count = compute_reference_xinfap(judgments, strata, depth or RETRIEVED_COUNT)
    if depth and relevant_count > depth:
        expected *= relevant_count / depth
    assert infer_ap_of_retrieved_items(judgments, strata, depth) == pytest.approx(expected)


def test_inferred_ap_is_unbiased_when_the_sampling_rate_falls_with_rank():
    rng = np.random.default_rng(0)
    relevance_probabilities = 0.8 * np.exp(-np.arange(3000) / 400) + 0.02
    ground_truth = np.where(rng.random(3000) < relevance_probabilities, 1, -1)
    strata = np.repeat([1, 2, 3], [200, 800, 2000])
    sampling_rates = np.array([1, 0.3, 0.1])[strata - 1]
    samples = [np.where(rng.random(3000) < sampling_rates, ground_truth, 0) for _ in range(50)]
    estimates = [
        compute_inferred_average_precision(sample, strata, sample, strata) for sample in samples
    ]
    assert np.mean(estimates) == pytest.approx(compute_exact_ap(ground_truth), abs=0.01)


def test_ap_and_inferred_ap_of_an_empty_ranking_are_zero():
    empty, ones = np.array([], int), np.array([1])
    assert compute_exact_ap(empty) == 0
    assert compute_inferred_average_precision(empty, empty, ones, ones) == 0


def test_inferred_ap_rejects_a_judged_item_outside_the_sampled_strata():
    judgments = np.array([1])
    with pytest.raises(InvalidInputError, match="no stratum"):
        compute_inferred_average_precision(judgments, np.array([2]), judgments, np.array([1]))

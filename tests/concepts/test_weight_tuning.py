import numpy as np
import pyarrow as pa
import pytest

from foveal.concepts import weight_tuning
from foveal.concepts.training_data import TrainingSetSpec
from foveal.errors import InvalidInputError
from tests.support.vector_indexes import BLOCK_SIZES, make_three_block_index


def make_labeled_index(directory, classes, informative_block=None, files=None):
    """Return an index of noise, in which only `informative_block` depends on the items' classes."""
    rng = np.random.default_rng(0)
    blocks = {name: rng.random((len(classes), size)) for name, size in BLOCK_SIZES.items()}
    if informative_block:
        class_centers = rng.random((max(classes) + 1, BLOCK_SIZES[informative_block]))
        blocks[informative_block] += class_centers[classes]
    ids = [f"{label}/{number}.jpg" for number, label in enumerate(classes)]
    return make_three_block_index(directory, blocks, ids, files)


def test_tune_increases_weight_of_informative_block(tmp_path):
    index = make_labeled_index(tmp_path, np.arange(300) % 6, "moments")
    index.set_weights({"moments": 0})
    report = index.tune()
    assert (report["measure"], report["held_out"]) == ("precision@12", 150)
    assert report["before"] < 0.25 < 0.6 < report["after"]
    assert report["weights"]["moments"] > 0.7 * sum(report["weights"].values())
    assert sum(report["weights"].values()) == pytest.approx(3, rel=0.01)
    assert {block.name: block.weight for block in index.recipe.blocks} == report["weights"]


def test_tune_stores_nothing_if_no_block_is_informative(tmp_path):
    index = make_labeled_index(tmp_path, np.arange(300) % 6)
    reports = [index.tune(seed=seed) for seed in (0, 0, 1)]
    assert reports[0] == reports[1] != reports[2]
    assert not any(report["stored"] for report in reports)


def test_tune_subsampling_keeps_all_items_of_small_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_tuning, "_MAX_ITEMS", 200)
    report = make_labeled_index(tmp_path, np.arange(2000) % 500, "layout").tune(store=False)
    assert (report["measure"], report["held_out"]) == ("precision@3", 100)


def test_tune_subsampling_keeps_rare_positives(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_tuning, "_MAX_ITEMS", 200)
    positive_mask = np.arange(2000) % 40 == 0
    index = make_labeled_index(tmp_path, positive_mask.astype(int), "moments")
    ids = index.table()["id"]
    labels = pa.table({"id": ids, "label": ["rare"] * 2000, "relevant": positive_mask})
    assert 15 < index.tune(labels, store=False)["held_out"] < 35


def test_relevance_is_zero_for_unlabeled_items_and_items_of_the_same_file():
    targets = np.int8([[1, 0], [1, -1], [1, 1], [-1, 1], [0, 1]])
    file_numbers = np.array([0, 0, 1, 2, 3])
    dataset = TrainingSetSpec(None, (), ("a", "b"), np.arange(5), targets, file_numbers)
    relevance = weight_tuning.compute_relevance(dataset, query_indices=np.array([0, 4]))
    assert relevance.tolist() == [[0, 0, 1, -1, 0], [0, -1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("classes", "shots_per_file"),
    [([0], 1), ([0, 1] * 6, 1), ([0] * 100, 1), (list(range(100)), 1), ([0] * 50 + [1] * 50, 10)],
    ids=["one item", "few items", "one class", "one item per class", "few videos"],
)
def test_tune_rejects_too_few_labels(tmp_path, classes, shots_per_file):
    files = [f"{label}/{number // shots_per_file}.mp4" for number, label in enumerate(classes)]
    with pytest.raises(InvalidInputError, match="too few labels to tune"):
        make_labeled_index(tmp_path, classes, files=files).tune()

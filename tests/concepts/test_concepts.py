"""Training, scoring and evaluation on an index of synthetic vectors in seven classes."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

import foveal
from foveal import InvalidInputError
from foveal.concepts.models import load_model
from tests.support.reference import compute_reference_fused_distances, read_contents
from tests.support.vectors import make_clustered_vectors, make_vector_index

ITEM_COUNT = 400
CLASS_COUNT = 7


@pytest.fixture
def index(tmp_path):
    return make_vector_index(tmp_path, *make_clustered_vectors(ITEM_COUNT))


def make_label_table(ids):
    """Label each of `ids` with its directory."""
    return pa.table({"id": ids, "label": [item_id.split("/")[0] for item_id in ids]})


def convert_to_score_matrix(score_table):
    sorted_table = score_table.sort_by([("id", "ascending"), ("concept", "ascending")])
    return sorted_table["score"].to_numpy().reshape(-1, CLASS_COUNT)


def test_scores_match_scikit_learn_on_a_cluster_and_inline(index):
    ids, blocks = read_contents(index)
    with foveal.computing(workers=2) as cluster:
        report = index.train("m", make_label_table(ids[::2]), client=cluster)
        cluster_scores = convert_to_score_matrix(index.score("m", client=cluster))
    model = load_model(
        index.stored_snapshot.root, index.stored_snapshot.manifest.models["m"].arrays
    )
    training_blocks = [np.float32(blocks[name]) for name in report["blocks"]]
    features = model.feature_space.compute_features(training_blocks, slice(None))
    for column, (concept, statistics) in enumerate(report["concepts"].items()):
        reference = SVC(
            kernel="poly", coef0=1, gamma=report["gamma"], C=statistics["cost"], tol=1e-6
        )
        reference.fit(features[::2], [item_id.startswith(concept) for item_id in ids[::2]])
        expected = reference.decision_function(features)
        np.testing.assert_allclose(cluster_scores[:, column], expected, atol=1e-3)
    index.train("inline", make_label_table(ids[::2]))
    inline_scores = convert_to_score_matrix(index.score("inline"))
    np.testing.assert_allclose(inline_scores, cluster_scores, atol=1e-3)


def test_score_top_keeps_the_highest_scoring_items_of_each_concept_across_tiles(index, monkeypatch):
    monkeypatch.setattr("foveal.concepts.scoring._MAX_TILE_ITEMS", 20)
    index.train("m", kernel="chi2")
    rows = index.score("m").to_pylist()
    rows.sort(key=lambda row: (row["concept"], -row["score"], row["id"]))
    expected = [row for i, row in enumerate(rows) if i % ITEM_COUNT < 5]
    assert index.score("m", top=5).to_pylist() == expected


def test_evaluate_concepts_excludes_the_training_items(index):
    ids, _ = read_contents(index)
    index.train("m", make_label_table(ids[::8]))
    report = foveal.evaluate.concepts(index, "m")
    held_out_mask = np.arange(ITEM_COUNT) % 8 > 0
    relevant_mask = np.array([item_id.startswith("c3") for item_id in ids])
    scores = convert_to_score_matrix(index.score("m"))[:, 3]
    expected = average_precision_score(relevant_mask[held_out_mask], scores[held_out_mask])
    assert report["concepts"]["c3"]["ap"] == pytest.approx(expected)
    assert report["training_items_left_out"] == 50
    with pytest.raises(InvalidInputError, match="trained on every labeled item"):
        foveal.evaluate.concepts(index, "m", make_label_table(ids[::8]))


def test_evaluate_retrieval_matches_a_brute_force_ranking(index):
    ids, blocks = read_contents(index)
    classes = np.array([item_id[:2] for item_id in ids])
    rankings = np.argsort(
        compute_reference_fused_distances(blocks, blocks, index.info()["blocks"]), axis=1
    )
    hit_mask = classes[rankings] == classes[:, None]
    report = foveal.evaluate.retrieval(index, k=[5, 40])
    assert report["with_query"]["precision@40"] == pytest.approx(hit_mask[:, :40].mean())
    assert report["without_query"]["precision@5"] == pytest.approx(hit_mask[:, 1:6].mean())
    descending_scores = -np.arange(ITEM_COUNT - 1)
    class_hit_mask = hit_mask[classes == "c2", 1:]
    expected = np.mean([average_precision_score(row, descending_scores) for row in class_hit_mask])
    assert report["classes"]["c2"]["without_query"]["map"] == pytest.approx(expected)

    class_report = foveal.evaluate.retrieval(index, k=[5, 40], classes=["c2"])
    assert class_report["with_query"] == report["classes"]["c2"]["with_query"]
    within_report = foveal.evaluate.retrieval(index, classes=["c2"], within=True)
    assert within_report["without_query"]["map"] == 1


def test_evaluate_classification_tests_only_on_held_out_items(index):
    report = foveal.evaluate.classification(index, train=10, splits=2)
    assert np.sum(report["confusion"]) == 2 * (ITEM_COUNT - 10 * CLASS_COUNT)
    assert 0.8 < report["mean_accuracy"] <= 1
    report = foveal.evaluate.classification(index, test=4, splits=1)
    assert np.sum(report["confusion"]) == 4 * CLASS_COUNT
    ids, _ = read_contents(index)
    shuffled_ids = np.random.default_rng(0).permutation(ids)
    random_labels = make_label_table(ids).set_column(0, "id", [shuffled_ids])
    report = foveal.evaluate.classification(index, random_labels, train=30, splits=1)
    assert report["mean_accuracy"] < 0.3


def test_train_counts_and_logs_unmatched_ids(index, caplog):
    ids, _ = read_contents(index)
    assert index.train("m", make_label_table([*ids[::4], "c1/missing"]))["unmatched"] == 1
    assert "c1/missing" in caplog.text

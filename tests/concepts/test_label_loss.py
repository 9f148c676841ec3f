"""Training with a label table in which some ids match no item."""

import pyarrow as pa
import pytest

import foveal
from tests.support.vectors import make_clustered_vectors, make_vector_index


@pytest.fixture
def index(tmp_path):
    """An index whose ids are "0" to "199"."""
    _, blocks = make_clustered_vectors(200)
    return make_vector_index(tmp_path, [str(number) for number in range(200)], blocks)


def make_label_table(**counts_by_concept):
    """Return a label table. Each keyword maps a concept to (matched_count, unmatched_count)."""
    indexed_ids, rows = iter(map(str, range(200))), []
    for concept, (matched_count, unmatched_count) in counts_by_concept.items():
        ids = [next(indexed_ids) for _ in range(matched_count)]
        ids += [f"missing/{concept}{number}" for number in range(unmatched_count)]
        rows += [{"id": item_id, "label": concept} for item_id in ids]
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize(
    ("counts", "expected_message"),
    [
        (
            {"a": (8, 0), "b": (2, 6), "c": (8, 0)},
            "6 of the 8 positives of concept 'b'.*missing/b0",
        ),
        ({"a": (8, 0), "b": (0, 8), "c": (8, 0)}, "8 of the 8 positives of concept 'b'"),
        ({"a": (40, 1), "b": (10, 30), "c": (40, 2)}, "30 of the 40 positives of concept 'b'"),
        ({"a": (50, 50), "b": (6, 94), "c": (50, 50)}, "94 of the 100 positives of concept 'b'"),
        ({"a": (2, 6), "b": (2, 6), "c": (2, 6)}, "6 of the 8 positives of concept 'a'"),
    ],
    ids=["most", "all", "many remain", "within a superset", "equal fractions, too few matched"],
)
def test_train_refuses_a_concept_whose_positives_are_mostly_unmatched(
    index, counts, expected_message
):
    with pytest.raises(foveal.SafetyCheckError, match=expected_message):
        index.train("m", make_label_table(**counts))
    assert foveal.open(index.stored_snapshot.root.url).info()["models"] == {}


def test_train_refuses_a_concept_whose_explicit_negatives_are_mostly_unmatched(index):
    table = make_label_table(yes=(30, 0), no=(2, 6))
    table = pa.table({"id": table["id"], "label": ["a"] * len(table), "relevant": table["label"]})
    expected_message = "6 of the 8 negatives of concept 'a'.*missing/no0"
    with pytest.raises(foveal.SafetyCheckError, match=expected_message):
        index.train("m", table)


@pytest.mark.parametrize(
    "counts",
    [
        {"a": (8, 0), "b": (6, 2), "c": (2, 2)},
        {"a": (10, 90), "b": (14, 86), "c": (6, 94)},
        {"a": (20, 180), "b": (20, 180), "c": (1, 19)},
    ],
    ids=["few unmatched ids", "superset", "superset with a rare concept"],
)
def test_train_accepts_few_or_evenly_distributed_unmatched_ids(index, counts, caplog):
    report = index.train("m", make_label_table(**counts))
    positive_counts = [statistics["positives"] for statistics in report["concepts"].values()]
    assert positive_counts == [matched_count for matched_count, _ in counts.values()]
    assert "match no item" in caplog.text


def test_train_names_a_rare_concept_that_a_subset_index_lacks(index, caplog):
    report = index.train("m", make_label_table(a=(20, 180), b=(20, 180), c=(0, 10)))
    assert list(report["concepts"]) == ["a", "b"]
    assert "Concept 'c' is not trained" in caplog.text


def test_train_refuses_equal_unmatched_fractions_if_the_stored_model_had_more_labels(index):
    index.train("m", make_label_table(a=(40, 0), b=(40, 0)))
    table = make_label_table(a=(10, 30), b=(10, 30))
    with pytest.raises(foveal.SafetyCheckError, match="30 of the 40 positives of concept 'a'"):
        index.train("m", table)
    assert index.train("other", table)["items"] == 20


def test_train_accepts_unequal_unmatched_fractions_if_no_stored_label_is_lost(index):
    index.train("m", make_label_table(a=(40, 0), b=(10, 0)))
    assert index.train("m", make_label_table(a=(40, 0), b=(10, 30)))["items"] == 50


def test_train_reports_a_concept_with_two_positives_as_not_validated(index):
    assert index.train("m", make_label_table(a=(8, 0), b=(2, 0), c=(8, 0)))["not_validated"] == [
        "b"
    ]

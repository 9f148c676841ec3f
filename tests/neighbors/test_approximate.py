import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from foveal.errors import MissingExtraError
from foveal.neighbors import ann_parameters, approximate, job
from tests.support.vector_indexes import BLOCK_SIZES, make_three_block_index

pytest.importorskip("faiss")

COLUMNS = ["query_id", "neighbor_id", "rank", "distance", "approximate"]


def make_correlated_blocks(item_count):
    """Return blocks of very different scales that all depend on six latent factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(item_count, 6))
    hue, moments, layout = (factors @ rng.normal(size=(6, size)) for size in BLOCK_SIZES.values())
    hue = np.exp(hue / 2)
    return {"hue": hue / hue.sum(axis=1, keepdims=True), "moments": 500 * moments, "layout": layout}


def read_distances_by_pair(table):
    pairs = zip(table["query_id"].to_pylist(), table["neighbor_id"].to_pylist(), strict=True)
    return dict(zip(pairs, table["distance"].to_pylist(), strict=True))


@pytest.fixture
def disabled_exact_fallback(monkeypatch):
    monkeypatch.setattr(approximate, "_MAX_EXACT_ITEMS", 0)
    monkeypatch.setattr(approximate, "_EXACT_ITEMS_PER_NEIGHBOR", 0)


@pytest.mark.usefixtures("disabled_exact_fallback")
def test_approximate_neighbors_have_high_recall_and_accurate_distances(tmp_path):
    index = make_three_block_index(tmp_path, make_correlated_blocks(2000))
    report = index.approximate_neighbors(out=tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    actual, expected = read_distances_by_pair(table), read_distances_by_pair(index.neighbors())
    common_pairs = list(actual.keys() & expected.keys())
    assert table.column_names == COLUMNS
    assert table["rank"].to_pylist() == list(range(1, 13)) * 2000
    assert (report["rows"], report["checked"], len(actual)) == (24_000, 500, 24_000)
    assert report["recall"] > 0.97
    assert len(common_pairs) / len(expected) > 0.97
    expected_distances = [expected[pair] for pair in common_pairs]
    assert [actual[pair] for pair in common_pairs] == pytest.approx(expected_distances, abs=1e-3)


@pytest.mark.usefixtures("disabled_exact_fallback")
def test_single_probe_search_returns_k_neighbors_per_query_and_reports_its_low_recall(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(ann_parameters, "_PROBE_COUNTS", (1,))
    index = make_three_block_index(tmp_path, make_correlated_blocks(1000))
    report = index.approximate_neighbors(20, out=tmp_path / "out.parquet")
    actual = read_distances_by_pair(pq.read_table(tmp_path / "out.parquet"))
    expected = read_distances_by_pair(index.neighbors(20))
    measured_recall = len(actual.keys() & expected.keys()) / len(expected)
    assert len(actual) == len(expected)
    assert report["recall"] == pytest.approx(measured_recall, abs=0.03)
    assert report["recall"] < 0.8


@pytest.mark.usefixtures("disabled_exact_fallback")
def test_approximate_neighbors_are_identical_inline_and_on_a_cluster(tmp_path, monkeypatch):
    # Short tiles make the job merge several partial ANN indexes.
    monkeypatch.setattr(job, "compute_tile_length", lambda blocks: 500)
    index = make_three_block_index(tmp_path, make_correlated_blocks(5000))
    inline_report = index.approximate_neighbors(out=tmp_path / "inline.parquet")
    assert index.approximate_neighbors(out=f"{tmp_path}/parts/", workers=2) == inline_report
    assert inline_report["recall"] > 0.95
    assert len(list(tmp_path.glob("parts/*.parquet"))) == 2
    assert pq.read_table(tmp_path / "parts").equals(pq.read_table(tmp_path / "inline.parquet"))


@pytest.mark.usefixtures("disabled_exact_fallback")
@pytest.mark.parametrize("distinct_count", [0, 500])
def test_identical_items_have_only_identical_neighbors(tmp_path, distinct_count):
    # The last `distinct_count` of 3,000 items have distinct vectors. The others share vector 0.
    vector_indices = np.maximum(np.arange(3000) - (2999 - distinct_count), 0)
    blocks = {name: matrix[vector_indices] for name, matrix in make_correlated_blocks(501).items()}
    index = make_three_block_index(tmp_path, blocks)
    report = index.approximate_neighbors(out=tmp_path / "out.parquet")
    pairs = read_distances_by_pair(pq.read_table(tmp_path / "out.parquet"))
    identical_ids = {f"{number:06d}.jpg" for number in np.flatnonzero(vector_indices == 0)}
    assert len(pairs) == 36_000
    assert report["recall"] > 0.97
    for query_id, neighbor_id in pairs:
        assert query_id != neighbor_id
        assert query_id not in identical_ids or neighbor_id in identical_ids


@pytest.mark.parametrize(
    ("item_count", "k", "row_count"), [(1, 12, 0), (5, 100, 20), (200, 3, 600)]
)
def test_small_index_falls_back_to_exact_neighbors(tmp_path, item_count, k, row_count):
    index = make_three_block_index(tmp_path, make_correlated_blocks(item_count))
    for output in f"{tmp_path}/parts/", tmp_path / "out.csv":
        report = index.approximate_neighbors(k, out=output)
        assert report == {"rows": row_count, "recall": 1, "checked": item_count}
    expected = index.neighbors(k).append_column("approximate", pa.repeat(True, row_count))
    assert pq.read_table(tmp_path / "parts").equals(expected)
    csv_table = pyarrow.csv.read_csv(tmp_path / "out.csv")
    assert csv_table.column_names == COLUMNS
    assert csv_table["approximate"].to_pylist() == [True] * row_count


def test_missing_faiss_raises_before_writing_output(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    index = make_three_block_index(tmp_path, make_correlated_blocks(5))
    with pytest.raises(MissingExtraError, match=r"\[approximate\]"):
        index.approximate_neighbors(out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()

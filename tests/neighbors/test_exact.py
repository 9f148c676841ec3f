import json
from itertools import combinations

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal
from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.neighbors import exact, linear_scan
from foveal.storage import tiles
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_neighbors_match_reference
from tests.support.vectors import make_clustered_vectors, make_vector_index


@settings(max_examples=25)
@given(
    item_count=st.integers(2, 400),
    tile_length=st.integers(40, 300),
    k=st.sampled_from([1, 12, 40, 130, 999]),
    sample_size=st.integers(2, 60),
)
def test_neighbors_match_reference_for_any_tile_length_k_and_sample_size(
    tmp_path_factory, item_count, tile_length, k, sample_size
):
    index = make_vector_index(
        tmp_path_factory.mktemp("index"), *make_clustered_vectors(item_count, seed=item_count)
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tiles, "_MAX_TILE_LENGTH", tile_length)
        monkeypatch.setattr(linear_scan, "_SAMPLE_SIZE", sample_size)
        assert_neighbors_match_reference(index.neighbors(k), index, k)


@pytest.mark.parametrize("worker_count", [1, 3])
def test_neighbors_match_reference_on_a_cluster(tmp_path, worker_count):
    index = make_vector_index(tmp_path, *make_clustered_vectors(1500))
    assert_neighbors_match_reference(index.neighbors(workers=worker_count), index, 12)


@given(tile_count=st.integers(1, 30), slot_count=st.integers(1, 40))
def test_rounds_contain_each_pair_of_tiles_once(tile_count, slot_count):
    rounds = exact.iterate_rounds(tile_count, slot_count)
    pairs = [tuple(sorted(pair)) for _, round_pairs in rounds for pair in round_pairs]
    assert sorted(pairs) == list(combinations(range(tile_count), 2))


def test_ties_among_identical_items_are_broken_by_id(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "_MAX_TILE_LENGTH", 170)
    ids, blocks = make_clustered_vectors(500)
    alternating_blocks = {name: matrix[np.arange(500) % 2] for name, matrix in blocks.items()}
    index = make_vector_index(tmp_path, ids, alternating_blocks)
    expected = []
    for position, query_id in enumerate(ids):
        identical_ids = set(ids[position % 2 :: 2]) - {query_id}
        expected.append(sorted(identical_ids)[:3])
    assert index.neighbors(3)["neighbor_id"].to_numpy().reshape(-1, 3).tolist() == expected
    assert index.search(id=ids[7], k=3)["id"].to_pylist() == expected[7]


def test_single_item_has_no_neighbors(tmp_path):
    index = make_vector_index(tmp_path, *make_clustered_vectors(1))
    assert index.neighbors(out=tmp_path / "neighbors.parquet") == 0
    assert len(index.search(id=index.table()["id"][0].as_py())) == 0


def test_neighbors_rejects_result_larger_than_memory(index, monkeypatch):
    monkeypatch.setattr("foveal.execution.results._BYTES_PER_ROW", 2**50)
    with pytest.raises(InvalidInputError, match="would not fit in memory"):
        index.neighbors()


@pytest.fixture
def updated_index(index, photos, index_root):
    """Snapshot 2 of `index`, in which one image has changed and one is new."""
    write_files(photos, {"red/000.jpg": make_jpeg(50), "new.jpg": make_jpeg(51)})
    foveal.index(photos, index_root)
    return foveal.open(index_root)


def test_since_uses_only_added_and_changed_items_as_queries(updated_index):
    all_rows = updated_index.neighbors().to_pylist()
    expected = [row for row in all_rows if row["query_id"] in ("red/000.jpg", "new.jpg")]
    assert updated_index.neighbors(since=1).to_pylist() == expected
    assert len(updated_index.neighbors(since=2)) == 0


def test_against_searches_another_index(updated_index, photos, index_root, tmp_path):
    foveal.index(photos / "blue", tmp_path / "queries", like=index_root)
    query_index = foveal.open(tmp_path / "queries")
    assert_neighbors_match_reference(
        query_index.neighbors(30, against=index_root), updated_index, 30, query_index
    )


def test_against_rejects_index_with_another_recipe(index, photos, index_root, tmp_path):
    foveal.index(photos / "blue", tmp_path / "queries", recipe="sacm")
    with pytest.raises(InvalidInputError, match=f"`like={index_root}`"):
        foveal.open(tmp_path / "queries").neighbors(against=index_root)


def test_weights_override_the_recipe_for_one_call(index):
    block_specs = index.info()["blocks"]
    for spec in block_specs:
        spec["weight"] = 2 if spec["name"] == "cm" else 0
    table = index.neighbors(weights={spec["name"]: spec["weight"] for spec in block_specs})
    assert_neighbors_match_reference(table, index, 12, block_specs=block_specs)


def test_output_directory_replaces_earlier_parts_but_no_other_files(index, tmp_path):
    output_directory = tmp_path / "parts"
    for k in (5, 2):
        assert index.neighbors(k, out=f"{output_directory}/") == 24 * k
    assert_neighbors_match_reference(pq.read_table(output_directory), index, 2)
    part_names = json.loads((output_directory / "_SUCCESS").read_text())["parts"]
    assert {path.name for path in output_directory.iterdir()} == {*part_names, "_SUCCESS"}
    (output_directory / "notes.txt").write_text("a user's file")
    for directory in (output_directory, tmp_path):
        with pytest.raises(SafetyCheckError, match="did not write"):
            index.neighbors(out=f"{directory}/")

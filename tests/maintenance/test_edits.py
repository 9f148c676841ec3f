"""Attaching and detaching a user's vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foveal
from foveal import FovealError
from foveal.errors import InvalidInputError
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_neighbors_match_reference, read_contents
from tests.support.vectors import make_vector_table


def test_attached_vectors_are_used_by_queries_and_later_runs(index, photos, index_root, tmp_path):
    ids, file = [*read_contents(index)[0], "new.jpg"], tmp_path / "vectors.parquet"
    vectors = np.random.default_rng(0).normal(size=(25, 7))
    pq.write_table(make_vector_table(ids[23::-1], {"embedding": vectors[23::-1]}), file)
    index.attach("clip", file, weight=5)
    assert_neighbors_match_reference(index.neighbors(), index, 12)
    assert "clip" in index.train("colors")["blocks"]
    assert index.search(photos / "red/001.jpg", k=1)["id"].to_pylist() == ["red/001.jpg"]

    write_files(photos, {"new.jpg": make_jpeg(5)})
    with pytest.raises(InvalidInputError, match=r"no vector for 1 .*'new.jpg'"):
        foveal.index(photos, index_root)
    pq.write_table(make_vector_table(ids, {"embedding": vectors}), file)
    foveal.index(photos, index_root)
    index = foveal.open(index_root)
    np.testing.assert_allclose(read_contents(index)[1]["clip"], vectors[np.argsort(ids)], rtol=1e-6)

    index.detach("clip")
    assert_neighbors_match_reference(index.neighbors(), index, 12)
    with pytest.raises(FovealError, match="train it again"):
        index.score("colors")


@pytest.mark.parametrize(
    ("last_vectors", "message"),
    [([], "no vector"), ([[1.0]], "2 values"), ([[1.0, np.nan]], "NaN"), ([None], "2 values")],
)
def test_attach_rejects_invalid_vectors_before_writing(
    index, index_root, tmp_path, last_vectors, message
):
    vectors = [[1.0, 2.0]] * 23 + last_vectors
    table = pa.table({"id": read_contents(index)[0][: len(vectors)], "embedding": vectors})
    pq.write_table(table, tmp_path / "vectors.parquet")
    expected_paths = set(index_root.rglob("*"))
    with pytest.raises(InvalidInputError, match=message):
        index.attach("clip", tmp_path / "vectors.parquet")
    assert set(index_root.rglob("*")) == expected_paths

import numpy as np
import pytest

import foveal
from foveal.storage import tiles
from tests.support.collections import make_image
from tests.support.vectors import make_clustered_vectors, make_vector_index


@pytest.mark.parametrize("warm", [True, False])
def test_search_by_id_matches_neighbors(tmp_path, monkeypatch, warm):
    monkeypatch.setattr(tiles, "_MAX_TILE_LENGTH", 70)
    ids, blocks = make_clustered_vectors(200)
    expected = make_vector_index(tmp_path, ids, blocks).neighbors()
    matches = foveal.open(tmp_path / "index", warm=warm).search(id=ids)
    assert matches["id"].equals(expected["neighbor_id"])
    np.testing.assert_allclose(matches["distance"], expected["distance"], atol=1e-5)


def test_search_accepts_a_path_bytes_or_pixels(index, photos):
    path = photos / "green/002.jpg"
    id_matches, path_matches = index.search(id="green/002.jpg", k=5), index.search(path, k=6)
    assert path_matches["id"].to_pylist() == ["green/002.jpg", *id_matches["id"].to_pylist()]
    np.testing.assert_allclose(path_matches["distance"][1:], id_matches["distance"], atol=1e-4)
    assert index.search(path.read_bytes(), k=6).equals(path_matches)
    blue_pixels = make_image(5, (40, 60, 210), (640, 800))
    pixel_matches = index.search(blue_pixels, weights={"fg_lbp": 0})
    assert pixel_matches["id"][0].as_py().startswith("blue/")


def test_filters_do_not_change_distances(index):
    index.train("colors")
    all_rows = index.search(id="red/000.jpg", k=99).to_pylist()
    expected = [(row["id"], row["distance"]) for row in all_rows if row["id"].startswith("blue")]
    for filters in ({"prefix": "blue/"}, {"concept": "blue", "kind": "image"}):
        rows = index.search(id="red/000.jpg", **filters).to_pylist()
        assert [(row["id"], row["distance"]) for row in rows] == expected
    assert len(index.search(id="red/000.jpg", kind="shot")) == 0


def test_contributions_sum_to_the_distance(index):
    rows = index.search(id="red/000.jpg", k=99, explain=True).to_pylist()
    contribution_sums = [sum(row["contributions"].values()) for row in rows]
    assert contribution_sums == pytest.approx([row["distance"] for row in rows])

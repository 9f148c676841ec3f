import numpy as np

from foveal.duplicates import inverted_file


def make_tile(vectors, ids, centroids):
    """Return the rows `ids` of the quantized `vectors`, assigned to cells."""
    cells = inverted_file.find_nearest_cells(vectors[ids], centroids)
    return inverted_file.QuantizedVectors(vectors[ids], ids, cells)


def test_search_cells_with_one_cell_is_exact_across_tiles_and_breaks_ties_by_id():
    rng = np.random.default_rng(0)
    vectors = inverted_file.quantize_vectors(rng.integers(-1, 2, (200, 4)))
    ids = np.arange(200)
    components = ids // 2
    centroids = inverted_file.fit_centroids(vectors, cell_count=1)
    queries = make_tile(vectors, ids, centroids)
    tiles = [
        make_tile(vectors, tile_ids, centroids)
        for tile_ids in np.array_split(rng.permutation(200), 3)
    ]
    matches_by_tile = [
        inverted_file.search_cells(queries, tile, components, components[tile.ids], k=3)
        for tile in tiles
    ]
    _, matched_ids = inverted_file.unpack_matches(inverted_file.merge_matches(*matches_by_tile))

    scores = vectors.astype(int) @ vectors.T.astype(int)
    scores[components[:, None] == components] = -(10**6)
    expected_ids = np.argsort(-scores, axis=1, kind="stable")[:, :3]
    assert (matched_ids == expected_ids).all()


def test_search_cells_with_many_cells_finds_nearly_all_close_pairs():
    rng = np.random.default_rng(0)
    # Vectors i and i + 3000 differ only by noise.
    vectors = np.tile(rng.normal(size=(3000, 48)), (2, 1)) + rng.normal(0, 0.3, (6000, 48))
    vectors, ids = inverted_file.quantize_vectors(vectors), np.arange(6000)
    centroids = inverted_file.fit_centroids(vectors[:3000], inverted_file.choose_cell_count(6000))
    tile = make_tile(vectors, ids, centroids)
    matches = inverted_file.search_cells(tile, tile, ids, ids, k=1)
    _, matched_ids = inverted_file.unpack_matches(matches)
    assert (matched_ids[:, 0] == (ids + 3000) % 6000).mean() > 0.95

"""Data that a release stored opens in every later version, and queries return the same results.

Each `format-N` directory holds the indexes and the command outputs of one storage format.
`fixture_generator.py` writes it and describes its layout.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from PIL import Image

import foveal
from tests.compatibility.command_batch import run_commands
from tests.compatibility.fixture_answers import (
    MODIFICATION_TIME_NS,
    ORIGINAL_DIRECTORY,
    compute_answers,
    reset_modification_times,
)

COMPATIBILITY_DIRECTORY = Path(__file__).parent
FORMAT_NAMES = sorted(path.name for path in COMPATIBILITY_DIRECTORY.glob("format-*"))
STORED_INDEXES = [
    (format_name, path.stem)
    for format_name in FORMAT_NAMES
    for path in sorted((COMPATIBILITY_DIRECTORY / format_name / "answers").glob("*.json"))
]
#: The tolerance for results that are computed from stored vectors.
STORED_VECTOR_TOLERANCE = 1e-3
#: The features of a query file are extracted again, and their rounding depends on the processor
#: and on library versions.
QUERY_FILE_TOLERANCE = 0.1

for_each_format = pytest.mark.parametrize("format_name", FORMAT_NAMES)
for_each_index = pytest.mark.parametrize(("format_name", "index_name"), STORED_INDEXES)


def read_json(path):
    return json.loads(path.read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_items(index):
    """Return every item's metadata and blocks, by id."""
    block_names = [block["name"] for block in index.info()["blocks"]]
    table = index.table(["id", "file", "kind", "width", "height", "start", "end", *block_names])
    return {row["id"]: row for row in table.to_pylist()}


def read_maps(index):
    """Return the bytes of every item's saliency map, by id."""
    ids = index.table(["id"])["id"].to_pylist()
    maps = index.maps().compute(scheduler="sync")
    return {item_id: item_map.tobytes() for item_id, item_map in zip(ids, maps, strict=True)}


def assert_matches(actual, expected, tolerance, path):
    """Compare JSON data. A dictionary in `actual` may have keys that a later version added."""
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys(), path
        for key, expected_value in expected.items():
            assert_matches(actual[key], expected_value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for i, expected_value in enumerate(expected):
            assert_matches(actual[i], expected_value, tolerance, f"{path}[{i}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), path
    else:
        assert actual == expected, path


def hash_location(location):
    """Return the 63-bit hash that is XORed into the `stamp` of a file list's entry."""
    return int.from_bytes(hashlib.blake2b(location.encode(), digest_size=8).digest()) >> 1


def relocate_listed_rows(rows_path, collection_directory):
    """Point the rows of a file-list index at `collection_directory`, and return the file's size."""
    table = pq.read_table(rows_path)
    rows = table.to_pylist()
    for row in rows:
        assert row["stamp"] == MODIFICATION_TIME_NS ^ hash_location(row["location"])
        relative_path = Path(row["location"]).relative_to(ORIGINAL_DIRECTORY)
        row["location"] = str(collection_directory / relative_path)
        row["stamp"] = MODIFICATION_TIME_NS ^ hash_location(row["location"])
    pq.write_table(pa.Table.from_pylist(rows, table.schema), rows_path, write_page_checksum=True)
    return rows_path.stat().st_size


def relocate_index(index_directory, collection_directory):
    """Replace `ORIGINAL_DIRECTORY` with `collection_directory` in a copy of a stored index."""
    for manifest_path in index_directory.glob("manifests/*.json"):
        text = manifest_path.read_text()
        text = text.replace(f'"{ORIGINAL_DIRECTORY}/', f'"{collection_directory}/')
        # Backdating makes garbage collection independent of the clock that wrote the fixture.
        manifest = json.loads(re.sub(r'("(?:created|at)": *")\d{4}', r"\g<1>2020", text))
        if manifest["source"]["is_list"]:
            for rows_file in manifest["rows"]:
                rows_path = index_directory / rows_file["name"]
                rows_file["size"] = relocate_listed_rows(rows_path, collection_directory)
        manifest_path.write_text(json.dumps(manifest))


@pytest.fixture
def collection_directory(format_name, tmp_path, monkeypatch):
    """A copy of the fixture whose indexes refer to the copied source files."""
    directory = tmp_path.resolve() / "collection"
    shutil.copytree(COMPATIBILITY_DIRECTORY / format_name / "collection", directory)
    for index_directory in (directory / "indexes").iterdir():
        relocate_index(index_directory, directory)
    reset_modification_times(directory)
    # The `hybrid` recipe names its network by a relative path.
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def index_directory(collection_directory, index_name):
    return collection_directory / "indexes" / index_name


def test_every_released_format_has_fixture(photos, minimal_recipe, tmp_path):
    foveal.index(photos, tmp_path / "index", recipe=minimal_recipe)
    manifest = read_json(max(tmp_path.glob("index/manifests/*.json")))
    # The newest format may still change until it is released.
    is_unreleased = (
        "## Unreleased" in (COMPATIBILITY_DIRECTORY.parents[1] / "CHANGELOG.md").read_text()
    )
    last_released_format = manifest["format"] - 1 if is_unreleased else manifest["format"]
    assert {f"format-{number}" for number in range(1, last_released_format + 1)} <= set(
        FORMAT_NAMES
    )


@for_each_index
def test_stored_index_returns_stored_query_results(format_name, index_name, tmp_path):
    fixture_directory = COMPATIBILITY_DIRECTORY / format_name
    stored_directory = fixture_directory / "collection/indexes" / index_name
    index_directory = shutil.copytree(stored_directory, tmp_path / "index")

    answers = compute_answers(index_directory, fixture_directory / "collection/query.jpg")

    for query, expected in read_json(fixture_directory / f"answers/{index_name}.json").items():
        tolerance = QUERY_FILE_TOLERANCE if query == "search_by_file" else STORED_VECTOR_TOLERANCE
        assert_matches(answers[query], expected, tolerance, query)


def test_index_with_all_descriptors_returns_stored_query_results(tmp_path):
    fixture_directory = COMPATIBILITY_DIRECTORY / "format-1/all-descriptors"
    index_directory = shutil.copytree(fixture_directory / "index", tmp_path / "index")
    index = foveal.open(index_directory)
    maps = index.maps().compute(scheduler="sync")

    answers = {
        "items": index.table(["id", "kind", "width", "start", "end"]).to_pylist(),
        "failures": index.info()["failures"],
        "neighbors": index.neighbors(3).to_pylist(),
        "scores": index.score("colours").to_pylist(),
        "duplicates": index.duplicates().to_pylist(),
        "maps": [{"sum": int(item_map.sum())} for item_map in maps],
        "search": index.search(fixture_directory / "query.jpg", k=3).to_pylist(),
        "earlier": foveal.open(index_directory, 1).table(["id"]).to_pylist(),
    }

    for query, expected in read_json(fixture_directory / "answers.json").items():
        tolerance = QUERY_FILE_TOLERANCE if query == "search" else STORED_VECTOR_TOLERANCE
        assert_matches(answers[query], expected, tolerance, query)
    assert not index.verify().damaged


@for_each_index
def test_index_rerun_decodes_nothing_and_commits_nothing(collection_directory, index_directory):
    # Zeroed files keep their fingerprints, and any attempt to decode one of them fails.
    for path in [*collection_directory.glob("photos/*/*"), *collection_directory.glob("*/*.mp4")]:
        path.write_bytes(bytes(path.stat().st_size))
    reset_modification_times(collection_directory)
    index = foveal.open(index_directory)
    info = index.info()
    files_before = read_files(index_directory)

    report = foveal.index(info["source"], index_directory)

    assert (report.added, report.changed, report.removed) == (0, 0, 0)
    assert report.unchanged == len(index.table(["file"])["file"].unique())
    assert (report.failed, report.snapshot) == (len(info["failures"]), info["snapshot"])
    assert read_files(index_directory) == files_before


@for_each_format
@pytest.mark.parametrize(
    ("index_name", "recipe"),
    [
        ("standard", "standard"),
        ("standard", "recipes/standard.toml"),
        ("hybrid", "recipes/hybrid.toml"),
        ("sacm", "sacm"),
        ("sfmf", "sfmf"),
        ("tuned", "recipes/small.toml"),
        ("attached", "recipes/small.toml"),
    ],
)
def test_index_rerun_with_original_recipe_commits_nothing(index_directory, recipe):
    info = foveal.open(index_directory).info()
    foveal.index(info["source"], index_directory, recipe=recipe)
    assert foveal.open(index_directory).info() == info


@for_each_format
@pytest.mark.parametrize("index_name", ["like"])
def test_index_rerun_with_original_template_commits_nothing(index_directory):
    info = foveal.open(index_directory).info()
    foveal.index(info["source"], index_directory, like="indexes/sfmf")
    assert foveal.open(index_directory).info() == info


@for_each_index
def test_incremental_index_keeps_items_and_extracts_same_features(index_directory):
    old_index = foveal.open(index_directory)
    old_items, old_info = read_items(old_index), old_index.info()
    source = Path(old_info["source"])
    copied_item = old_index.table(["file", "uri"]).to_pylist()[0]
    if source.is_file():
        source.write_text(f"{source.read_text()}added/{copied_item['file']},{copied_item['uri']}\n")
    else:
        added_path = source / "added" / copied_item["file"]
        added_path.parent.mkdir(parents=True)
        shutil.copyfile(copied_item["uri"], added_path)

    report = foveal.index(source, index_directory)

    assert (report.added, report.changed, report.removed) == (1, 0, 0)
    new_index = foveal.open(index_directory)
    new_items = read_items(new_index)
    for item_id, old_item in old_items.items():
        assert new_items.pop(item_id) == old_item
        if old_item["file"] == copied_item["file"]:
            added_item = new_items.pop(f"added/{item_id}")
            for block in old_info["blocks"]:
                assert_same_features(added_item[block["name"]], old_item[block["name"]])
    assert not new_items
    assert new_index.info()["blocks"] == old_info["blocks"]
    assert new_index.info()["models"] == old_info["models"]
    assert not new_index.verify().damaged


def assert_same_features(actual, expected):
    """Allow a relative error of 2% for the rounding of other processors and libraries."""
    assert np.linalg.norm(np.subtract(actual, expected)) <= 0.02 * np.linalg.norm(expected)


@for_each_index
def test_restore_compact_and_gc_keep_every_item(index_directory):
    old_index = foveal.open(index_directory)
    expected_items, expected_maps = read_items(old_index), read_maps(old_index)
    models = old_index.info()["models"]
    expected_scores = {model: old_index.score(model).to_pylist() for model in models}
    oldest_snapshot = old_index.history()[0]["snapshot"]
    oldest_items = read_items(foveal.open(index_directory, oldest_snapshot))

    foveal.restore(index_directory, oldest_snapshot)
    assert read_items(foveal.open(index_directory)) == oldest_items
    foveal.restore(index_directory, old_index.snapshot)
    assert foveal.open(index_directory).compact().files_after == 1
    for _ in range(2):
        foveal.open(index_directory).gc(keep_days=0, grace_hours=0)

    index = foveal.open(index_directory)
    assert read_items(index) == expected_items
    assert read_maps(index) == expected_maps
    assert {model: index.score(model).to_pylist() for model in models} == expected_scores
    assert not index.verify().damaged


@for_each_format
@pytest.mark.parametrize("index_name", ["marked"])
def test_gc_deletes_objects_marked_by_release_after_grace_period(index_directory):
    [mark] = read_json(max(index_directory.glob("manifests/*.json")))["marks"]
    marked_names = pq.read_table(index_directory / mark["file"]["name"])["name"].to_pylist()
    marked_paths = [index_directory / name for name in marked_names]
    expected_items = read_items(foveal.open(index_directory))

    fifty_years_in_hours = 50 * 365 * 24
    assert foveal.open(index_directory).gc(grace_hours=fifty_years_in_hours).deleted == 0
    assert all(path.exists() for path in marked_paths)

    assert foveal.open(index_directory).gc().deleted == len(marked_paths)
    assert not any(path.exists() for path in marked_paths)
    assert read_items(foveal.open(index_directory)) == expected_items
    assert not foveal.open(index_directory).verify().damaged


@for_each_format
def test_import_of_released_export_restores_items_and_vocabulary(collection_directory):
    exported_index = foveal.open("indexes/sfmf")

    assert foveal.import_table("results/export.parquet", "imported") == len(exported_index)

    imported_index = foveal.open("imported")
    assert read_items(imported_index) == read_items(exported_index)
    columns = ["id", "distance"]
    assert_matches(
        imported_index.search("query.jpg").select(columns).to_pylist(),
        exported_index.search("query.jpg").select(columns).to_pylist(),
        STORED_VECTOR_TOLERANCE,
        "search",
    )
    report = foveal.index(collection_directory / "photos", "imported", moved=True)
    assert (report.unchanged, report.items) == (len(exported_index), len(exported_index))


@for_each_index
def test_export_and_import_keep_every_item(index_directory):
    index = foveal.open(index_directory)
    index.export("exported.parquet")
    foveal.import_table("exported.parquet", "imported")
    assert read_items(foveal.open("imported")) == read_items(index)


def read_output(path):
    """Return the part of an output's content that a rerun must reproduce, as JSON data."""
    if path.name == "_SUCCESS":
        parts = [path.parent / name for name in read_json(path)["parts"]]
        assert set(path.parent.glob("*.parquet")) == set(parts)
        return pq.read_table(parts).to_pylist()
    if path.name == "export.parquet":
        # The `uri` column depends on the collection's directory.
        return pq.read_table(path).drop_columns("uri").to_pylist()
    match path.suffix:
        case ".parquet":
            return pq.read_table(path).to_pylist()
        case ".csv":
            return pyarrow.csv.read_csv(path).to_pylist()
        case ".jsonl":
            return pyarrow.json.read_json(path).to_pylist()
        case ".run":
            # The first four fields of a TREC run are the topic, "Q0", the item and its rank.
            return [line.split()[:4] for line in path.read_text().splitlines()]
        case ".png" | ".jpg":
            with Image.open(path) as image:
                return [image.format, image.mode, *image.size]
        case ".json":
            run_report = read_json(path)
            return [run_report["status"], *(step["step"] for step in run_report["steps"])]
        case ".html":
            return {"has_thumbnails": "data:image/jpeg" in path.read_text()}
    raise ValueError(f"no reader for the output {path}")


@for_each_format
def test_commands_replace_outputs_written_by_release(format_name, collection_directory):
    commands = read_json(COMPATIBILITY_DIRECTORY / format_name / "output_commands.json")
    expected_outputs = {
        path: read_output(path)
        for path in Path("results").rglob("*")
        if path.is_file() and not path.name.startswith("part-")
    }
    # This is the changelog's upgrade step: a job file no longer inherits the index's filters.
    job_file = Path("job.toml")
    job_file.write_text(
        job_file.read_text().replace('standard" }', 'standard", exclude = ["00[3-9].jpg"] }')
    )

    run_commands(commands, collection_directory)

    for path, expected in expected_outputs.items():
        assert_matches(read_output(path), expected, STORED_VECTOR_TOLERANCE, str(path))
        # A job may leave an output in place if it is up to date, but other commands rewrite theirs.
        if not path.is_relative_to("results/job"):
            assert path.stat().st_mtime_ns != MODIFICATION_TIME_NS, path

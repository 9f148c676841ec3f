"""Overwrite checks of outputs, and the state of an output directory after an interruption."""

import json
import os
import shutil
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foveal
from foveal.io.outputs import Output
from tests.sources.index_contents import write_file_list
from tests.support import command
from tests.support.collections import make_class_files, write_files

ITEM_COUNT = 24
RECIPE = """
size = 64
blocks = [
    { name = "cm", descriptor = "cm", grid = 2, concepts = true },
    { name = "signature", descriptor = "signature" },
]
"""
LABELS = {"id": ["red/000.jpg", "blue/000.jpg"], "label": ["warm", "cold"]}
LABEL_TEXT = "id,label\nred/000.jpg,warm\nblue/000.jpg,cold\n"
JSON_LINES = '{"id": "red/000.jpg", "label": "warm"}\n{"id": "blue/000.jpg", "label": "cold"}\n'


def encode_parquet(columns):
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue().to_pybytes()


INPUT_TABLES = {
    "labels.csv": LABEL_TEXT.encode(),
    "title-row.csv": f"Labels for March\n\n{LABEL_TEXT}".encode(),
    "semicolons.csv": b'\xef\xbb\xbf"Label";"File Name"\r\nwarm;red/000.jpg\r\n',
    "utf-16.csv": LABEL_TEXT.replace(",", "\t").encode("utf-16"),
    "labels.parquet": encode_parquet(LABELS),
    "labels.jsonl": JSON_LINES.encode(),
    "byte-order-mark.jsonl": JSON_LINES.encode("utf-8-sig"),
    "judged-scores.csv": b"id,concept,score,probability,relevant\nred/000.jpg,red,1,1,yes\n",
    "qrels.trec": b"warm 0 red/000.jpg 1\nwarm 0 blue/000.jpg 0\n",
    "shot-list.csv": b"Start Time (seconds),End Time (seconds)\n0,4\n",
}


@pytest.fixture(scope="module")
def trained_root(tmp_path_factory):
    """An index with the model "colors". Tests that use it must not change it."""
    directory = tmp_path_factory.mktemp("trained")
    photos = write_files(directory / "photos", make_class_files(8))
    write_files(photos, {"red/007.jpg": (photos / "red/000.jpg").read_bytes()})
    (directory / "recipe.toml").write_text(RECIPE)
    foveal.index(photos, directory / "index", recipe=directory / "recipe.toml")
    foveal.open(directory / "index").train("colors", kernel="linear")
    return directory / "index"


@pytest.fixture
def trained_index(trained_root):
    return foveal.open(trained_root)


def run_command(index, command_name, out):
    """Write the result of the command `command_name` to `out`, and return its row count."""
    if command_name == "score":
        return index.score("colors", out=out, top=5)
    if command_name == "approximate":
        return index.approximate_neighbors(2, out=out)["rows"]
    if command_name == "neighbors":
        return index.neighbors(2, out=out)
    return getattr(index, command_name)(out=out)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_refused(index, command_name, out, directory):
    """Assert that the command is refused and changes no file below `directory`."""
    expected_files = read_files(directory)
    with pytest.raises(foveal.SafetyCheckError):
        run_command(index, command_name, out)
    assert read_files(directory) == expected_files


def count_rows_by_reader(directory):
    """Return the numbers of rows that pyarrow and a DuckDB glob find in `directory`."""
    if not any(directory.glob("*.parquet")):
        return 0, 0
    [(duckdb_count,)] = duckdb.sql(f"SELECT count(*) FROM '{directory}/*.parquet'").fetchall()
    return pq.read_table(directory).num_rows, duckdb_count


@pytest.mark.parametrize("name", INPUT_TABLES)
def test_score_does_not_replace_input_table(trained_index, tmp_path, name):
    write_files(tmp_path, {name: INPUT_TABLES[name]})
    (tmp_path / f"link-{name}").symlink_to(name)
    assert_refused(trained_index, "score", tmp_path / name, tmp_path)
    assert_refused(trained_index, "score", tmp_path / f"link-{name}", tmp_path)


def test_score_command_does_not_replace_labels(trained_root, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(LABEL_TEXT)
    arguments = "score", trained_root, "--model", "colors", "--out", labels
    assert "labels.csv" in command.run_foveal(*arguments, status=1).stderr
    assert labels.read_text() == LABEL_TEXT


@pytest.mark.parametrize("name", ["list.csv", "file-link.csv", "directory-link/list.csv"])
def test_export_does_not_replace_source_list(index, tmp_path, minimal_recipe, name):
    # An export has the columns of a file list, so its header does not show that it is an input.
    index.export(tmp_path / "export.csv")
    header = (tmp_path / "export.csv").read_text().splitlines()[0]
    row = "a,photos/red/000.jpg" + "," * (header.count(",") - 1)
    write_file_list(tmp_path / "list.csv", [header, row])
    (tmp_path / "file-link.csv").symlink_to("list.csv")
    (tmp_path / "directory-link").symlink_to(".")
    foveal.index(tmp_path / "list.csv", tmp_path / "list-index", recipe=minimal_recipe)
    assert_refused(foveal.open(tmp_path / "list-index"), "export", tmp_path / name, tmp_path)


def test_export_does_not_replace_attached_table(index, tmp_path):
    index.export(tmp_path / "vectors.parquet")
    index.attach("copy", tmp_path / "vectors.parquet", column="cm")
    (tmp_path / "link.parquet").symlink_to("vectors.parquet")
    for name in ("vectors.parquet", "link.parquet"):
        assert_refused(index, "export", tmp_path / name, tmp_path)


def test_neighbors_does_not_write_into_its_index(index, index_root, tmp_path):
    rows_file = next(index_root.glob("rows/*.parquet"))
    (tmp_path / "directory-link").symlink_to(index_root / "rows")
    (tmp_path / "file-link.parquet").symlink_to(rows_file)
    for out in [
        rows_file,
        index_root / "rows" / "new.parquet",
        tmp_path / "directory-link" / rows_file.name,
        tmp_path / "file-link.parquet",
        f"{index_root}/",
        f"{index_root}/pending/results/",
    ]:
        assert_refused(index, "neighbors", out, tmp_path)
    assert index.neighbors(1, out=index_root / "neighbors.parquet") == ITEM_COUNT


def test_neighbors_does_not_write_into_another_index(trained_index, trained_root, tmp_path):
    other_root = shutil.copytree(trained_root, tmp_path / "other")
    for model_file in other_root.glob("models/*.parquet"):
        assert_refused(trained_index, "neighbors", model_file, tmp_path)


def test_neighbors_writes_into_directory_that_only_resembles_index(trained_index, tmp_path):
    write_files(tmp_path, {"foveal.json": b"{}", "models/net.pt": b"weights"})
    assert trained_index.neighbors(1, out=tmp_path / "models" / "neighbors.csv") == ITEM_COUNT


@pytest.mark.parametrize(
    "command_name", ["neighbors", "approximate", "duplicates", "score", "export"]
)
def test_rerun_replaces_earlier_output_in_every_format(trained_index, tmp_path, command_name):
    names = ["result.csv", "result.jsonl", "result.parquet", "parts/"]
    if command_name == "score":
        names += ["result.run", "result.trec"]
    for name in names:
        row_count = run_command(trained_index, command_name, f"{tmp_path}/{name}")
        assert run_command(trained_index, command_name, f"{tmp_path}/{name}") == row_count
    assert count_rows_by_reader(tmp_path / "parts") == (row_count, row_count)


@pytest.mark.parametrize(
    ("first_command", "second_command"),
    [("neighbors", "score"), ("score", "export"), ("export", "neighbors"), ("duplicates", "score")],
)
def test_output_directory_of_another_command_is_refused(
    trained_index, tmp_path, first_command, second_command
):
    run_command(trained_index, first_command, f"{tmp_path}/")
    assert_refused(trained_index, second_command, f"{tmp_path}/", tmp_path)


def test_output_directory_with_unknown_file_is_refused(trained_index, tmp_path):
    write_files(tmp_path, {"part-00000.parquet": encode_parquet(LABELS)})
    assert_refused(trained_index, "neighbors", f"{tmp_path}/", tmp_path)


def test_concurrent_command_does_not_replace_published_parts(trained_index, tmp_path, monkeypatch):
    publish_parts = Output.publish_parts

    def publish_after_score(output, *arguments):
        monkeypatch.undo()
        run_command(trained_index, "score", f"{tmp_path}/")
        return publish_parts(output, *arguments)

    monkeypatch.setattr(Output, "publish_parts", publish_after_score)
    with pytest.raises(foveal.SafetyCheckError, match="`export` did not write"):
        run_command(trained_index, "export", f"{tmp_path}/")
    assert pq.read_table(tmp_path).column_names == ["id", "concept", "score", "probability"]
    assert (tmp_path / "_SUCCESS").exists()


def test_rerun_killed_at_any_step_leaves_no_duplicate_rows(trained_index, tmp_path, monkeypatch):
    directory, row_count = tmp_path / "parts", 2 * ITEM_COUNT
    run_command(trained_index, "neighbors", f"{directory}/")
    # Split the earlier result, so that its deletion requires several calls.
    [part] = directory.glob("*.parquet")
    table = pq.read_table(part)
    pq.write_table(table[:10], part)
    pq.write_table(table[10:], part.with_name(part.name.replace("-00000", "-00001")))
    directory_copies, lock = [], threading.Lock()

    def copy_directory_after(function):
        """Wrap `function` to copy the state that a kill directly after it would leave."""

        def call_and_copy(path, *arguments, **keywords):
            with lock:
                function(path, *arguments, **keywords)
                if str(path).startswith(str(directory)):
                    copy = tmp_path / f"copy-{len(directory_copies)}"
                    directory_copies.append(shutil.copytree(directory, copy))

        return call_and_copy

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "remove"):
            patch.setattr(os, name, copy_directory_after(getattr(os, name)))
        run_command(trained_index, "neighbors", f"{directory}/")

    assert len(directory_copies) >= 4
    for copy in directory_copies:
        if (copy / "_SUCCESS").exists():
            assert count_rows_by_reader(copy) == (row_count, row_count)
        assert max(count_rows_by_reader(copy)) <= row_count
        run_command(trained_index, "neighbors", f"{copy}/")
        listed_parts = json.loads((copy / "_SUCCESS").read_text())["parts"]
        assert sorted(os.listdir(copy)) == ["_SUCCESS", *listed_parts]
        assert count_rows_by_reader(copy) == (row_count, row_count)


def test_export_refuses_to_replace_an_export_with_a_label_column(index, tmp_path):
    table = tmp_path / "export.csv"
    index.export(table)
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([f"{header},label", *(f"{row},cat" for row in rows)]))
    with pytest.raises(foveal.SafetyCheckError, match="such as labels"):
        index.export(table)

"""The commands, each run in a separate subprocess."""

import csv
import os
import pty
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from foveal import saliency_map
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import make_image, make_jpeg, write_files
from tests.support.command import FOVEAL_COMMAND, run_foveal, run_foveal_json


def get_directory_name(item_id):
    return item_id.split("/")[0]


def test_index_neighbors_train_and_score_run_on_two_workers(photos, index_root, tmp_path):
    cluster_flags = "--workers", 2
    write_files(photos, {"bad.jpg": b""})
    report = run_foveal_json("index", photos, "--to", index_root, *cluster_flags)
    expected_counts = {"added": 24, "changed": 0, "removed": 0, "failed": 1, "snapshot": 1}
    assert report.items() >= expected_counts.items()
    info = run_foveal_json("info", index_root)
    assert (info["items"], info["recipe"], info["failures"][0]["id"]) == (24, "standard", "bad.jpg")
    assert info["blocks"][0].keys() >= {"name", "size", "distance", "weight"}

    run_foveal(
        "neighbors", index_root, "-k", 3, "--out", tmp_path / "neighbors.parquet", *cluster_flags
    )
    neighbors = pq.read_table(tmp_path / "neighbors.parquet")
    assert neighbors.column_names == ["query_id", "neighbor_id", "rank", "distance"]
    [nearest] = run_foveal_json("search", index_root, "--id", neighbors["query_id"][0], "-k", 1)
    assert (nearest["rank"], nearest["id"]) == (1, neighbors["neighbor_id"][0].as_py())
    assert nearest["uri"] == str(photos / nearest["id"])

    training = run_foveal(
        "train", index_root, "--labels-from-folders", "--name", "colors", *cluster_flags
    )
    assert "foveal score" in training.stdout
    score_file = tmp_path / "scores.csv"
    run_foveal(
        "score", index_root, "--model", "colors", "--top", 8, "--out", score_file, *cluster_flags
    )
    rows = list(csv.DictReader(score_file.read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == ["id", "concept", "score", "probability"]
    assert [get_directory_name(row["id"]) for row in rows] == [row["concept"] for row in rows]


def test_demo_runs_twice_without_arguments(tmp_path):
    for _ in range(2):
        result = run_foveal_json("demo", cwd=tmp_path)
    match_directories = {get_directory_name(match["id"]) for match in result["nearest"]}
    assert match_directories == {get_directory_name(result["query"])}
    assert len(pq.read_table(result["scores"])) > 0
    assert os.listdir(tmp_path) == ["foveal-demo"]


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("info index", "24 items"),
        ("history index", "index"),
        ("search index photos/red/001.jpg", "red/001.jpg"),
        ("weights index cm=4", "4.000"),
        ("export index --out all.jsonl", "Wrote 24 rows"),
        ("verify index", "0 of 2 objects"),
        ("compact index", "1 before compaction, 1 after"),
        ("gc index", "Deleted 0"),
        ("restore index 1", "as snapshot 2"),
        ("index photos --to index --dry-run", "24 unchanged"),
        ("evaluate retrieval index --labels-from-folders -k 2,4", "bounded_map@4"),
        ("evaluate classification index --labels-from-folders --test 2", "Mean accuracy"),
    ],
)
def test_command_prints_text_result(index, tmp_path, command, expected_text):
    assert expected_text in run_foveal(*command.split(), cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("index missing --to new", "does not exist"),
        ("index empty --to new", "no images or videos"),
        ("index corrupt --to scratch", "no file could be read"),
        ("index photos/red/000.jpg --to new", "is a single file"),
        ("index photos/red --to photos/blue", "contains other files"),
        ("index photos --to new --recipe standrd", "did you mean 'standard'"),
        ("info photos", "is not a Foveal index"),
        ("info index --snapshot 7", "does not exist"),
        ("search index --id 001.jpg", "ids look like 'blue/001.jpg'"),
        ("search index corrupt/a.jpg", "cannot read"),
        ("search index --id red/001.jpg --weight lbp=1", "did you mean 'fg_lbp'"),
        ("score index --model missing --out new.csv", "unknown model"),
        ("train index --labels unmatched.csv --name m", "no id in unmatched.csv"),
        ("neighbors index --out new.txt", "cannot infer the format of --out"),
        ("neighbors index --out unmatched.csv/new.csv", "cannot write"),
        ("saliency photos --out photos", "photos is an input"),
        ("shots unmatched.csv", "cannot read"),
        ("demo missing", "does not exist"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    index, tmp_path, command, expected_message
):
    write_files(tmp_path, {"corrupt/a.jpg": b"junk", "unmatched.csv": b"id,label\nx,y\n"})
    (tmp_path / "empty").mkdir()
    original_paths = set(tmp_path.rglob("*"))
    process = run_foveal(*command.split(), status=1, cwd=tmp_path)
    # Log lines start with a timestamp.
    [error_line] = [line for line in process.stderr.splitlines() if not line[:4].isdigit()]
    assert expected_message in error_line
    assert process.stdout == ""
    assert all("scratch" in path.parts for path in set(tmp_path.rglob("*")) - original_paths)


@pytest.mark.parametrize(
    "command",
    [
        "search x",
        "train x --name m",
        "neighbors x --out y.csv -k 0",
        "compact x --workers 1 --scheduler tcp://127.0.0.1:9",
        "info x --index-option anon",
    ],
)
def test_usage_error_exits_with_status_2(command):
    assert "Usage" in run_foveal(*command.split(), status=2).stderr


def test_index_exits_with_status_3_if_a_file_is_unavailable(bucket, proxy, index_root):
    proxy.select_fault = lambda method, target: "deny" if target.endswith("red/000.jpg") else None
    source = f"{bucket.url}/photos"
    assert (
        run_foveal_json("index", source, "--to", index_root, "--recipe", "sacm", status=3)["added"]
        == 23
    )


def test_terminal_shows_progress_bar_and_escaped_file_names(photos, index_root):
    set_title_sequence = "\x1b]0;title"
    write_files(photos, {f"{set_title_sequence}\x07.jpg": b""})
    reader, terminal = pty.openpty()
    command = [*FOVEAL_COMMAND, "index", photos, "--to", index_root, "--recipe", "sacm"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        output = b""
        while b"Next: foveal neighbors" not in output:
            output += os.read(reader, 4096)
    os.close(reader)
    assert b"25 of 25 files" in output
    assert set_title_sequence.encode() not in output


def test_saliency_keeps_subdirectory_stem_and_size_and_can_be_evaluated(tmp_path):
    files = {
        "a/one.jpg": make_jpeg(1, (250, 0, 0), (500, 640)),
        "two.jpg": make_jpeg(2, (0, 0, 250)),
        "two.jpeg": make_jpeg(3, (0, 250, 0)),
    }
    write_files(tmp_path / "images", files)
    run_foveal("saliency", "images", "--method", "mb", "--out", "masks", "--mask", cwd=tmp_path)
    mask_names = {path.name for path in (tmp_path / "masks").rglob("*.png")}
    assert mask_names == {"one.png", "two.jpg.png", "two.jpeg.png"}
    run_foveal("saliency", "images/a/one.jpg", "--method", "sfmf", "--out", "maps", cwd=tmp_path)
    with Image.open(tmp_path / "maps/one.png") as saliency:
        assert (saliency.mode, saliency.size) == ("L", (640, 500))

    scores = run_foveal_json("evaluate", "saliency", "images", "masks", "--mask", cwd=tmp_path)
    assert scores.items() >= {"images": 1, "without_mask": 2, "max_f": 1, "mae": 0}.items()
    (tmp_path / "masks/a/one.jpg").write_bytes(files["a/one.jpg"])
    scores = run_foveal_json("evaluate", "saliency", "masks", "masks", "--mask", cwd=tmp_path)
    assert (scores["images"], scores["mae"]) == (1, 0)


def test_shots_prints_shots_writes_keyframes_and_can_be_evaluated(tmp_path):
    video = make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)])
    write_files(tmp_path, {"v.mp4": video, "transitions.csv": b"first_frame,last_frame\n25,25\n"})
    _, second_shot = run_foveal_json("shots", "v.mp4", "--keyframes", "keyframes", cwd=tmp_path)
    expected = {"shot": 2, "first_frame": 25, "last_frame": 49, "start": 1, "end": 2}
    assert second_shot.items() >= expected.items()
    assert sorted(os.listdir(tmp_path / "keyframes")) == ["v-0001.jpg", "v-0002.jpg"]
    assert run_foveal_json("evaluate", "shots", "v.mp4", "transitions.csv", cwd=tmp_path)["f1"] == 1


def test_saliency_map_has_size_of_input_array():
    saliency = saliency_map(make_image(1, (250, 0, 0), (500, 640)), "mr")
    assert (saliency.shape, saliency.dtype) == ((500, 640), np.float32)
    assert saliency[250, 320] > 0.5 > saliency[5, 5]


@pytest.mark.parametrize(
    ("code", "unneeded_libraries"),
    [
        ("import foveal.cli.app", "numpy pydantic pyarrow"),
        ("import foveal, numpy; foveal.saliency_map(numpy.eye(9))", "dask pyarrow fsspec"),
        ("import foveal, sys; foveal.open(sys.argv[1]).info()", "dask numba cv2 zarr"),
        ("import foveal, sys; foveal.open(sys.argv[1]).search(id='red/000.jpg')", "dask cv2 zarr"),
    ],
)
def test_call_does_not_import_unneeded_libraries(index, index_root, code, unneeded_libraries):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, index_root], text=True).split()
    assert not set(unneeded_libraries.split()) & set(modules)

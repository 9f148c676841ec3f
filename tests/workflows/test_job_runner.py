"""Running job files."""

import json
import signal
import subprocess

import pyarrow.parquet as pq
import pytest

import foveal
from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.workflows import job_runner
from tests.execution.startup_code import make_startup_environment
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support import command
from tests.support.collections import make_jpeg, write_files
from tests.support.services import wait_until

INDEX_JOB = """
run_report = "out/run.json"

[index]
source = "photos"
to = "index"
recipe = "sacm"
"""
FULL_JOB = f"""{INDEX_JOB}
[neighbors]
out = "out/neighbors.parquet"
k = 3

[[train]]
name = "colors"

[[score]]
model = "colors"
out = "out/scores/"

[cleanup]
"""
LABEL_FILE_JOB = FULL_JOB.replace('name = "colors"', 'name = "colors"\nlabels = "labels.csv"')
LABELS_CSV = "id,label\n" + "".join(
    f"{color}/{number:03d}.jpg,{color}\n" for color in ("red", "blue") for number in range(8)
)
# In a decoder subprocess, this creates the file `marker` and then blocks.
BLOCKING_STARTUP_CODE = """
import sys
if "isolation" in " ".join(sys.orig_argv):
    open({marker!r}, "w").close()
    sys.stdin.read()
"""


def write_job(directory, text):
    (directory / "job.toml").write_text(text)
    return directory / "job.toml"


def run_job(directory, text):
    return foveal.run(write_job(directory, text))


def read_run_report(directory):
    return json.loads((directory / "out/run.json").read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def previous_report(tmp_path):
    """The run report of an earlier run that succeeded."""
    report = {"status": "done", "started": "2020-01-01T00:00:00+00:00", "seconds": 1, "steps": []}
    write_files(tmp_path, {"out/run.json": json.dumps(report, indent=1).encode()})
    return report


def test_run_executes_every_step_relative_to_the_job_file(photos, tmp_path):
    for _ in range(2):  # The second run replaces the outputs of the first.
        report = run_job(tmp_path, FULL_JOB)
        assert report["status"] == "done"
        step_names = [step["step"] for step in report["steps"]]
        assert step_names == ["index", "neighbors", "train", "score", "cleanup"]
        assert read_run_report(tmp_path) == report
        assert len(pq.read_table(tmp_path / "out/neighbors.parquet")) == 24 * 3
        assert len(pq.read_table(tmp_path / "out/scores")) == 24 * 3


def test_failed_later_step_makes_the_job_incomplete(photos, tmp_path):
    report = run_job(tmp_path, FULL_JOB.replace('model = "colors"', 'model = "color"'))
    assert report["status"] == "incomplete"
    assert ["error" in step for step in report["steps"]] == [False, False, False, True, False]


def test_score_writes_no_output_after_its_train_step_fails(photos, tmp_path):
    (tmp_path / "labels.csv").write_text(LABELS_CSV)
    assert run_job(tmp_path, LABEL_FILE_JOB)["status"] == "done"
    expected_files = read_files(tmp_path / "out/scores")
    (tmp_path / "labels.csv").unlink()
    report = command.run_foveal_json("run", tmp_path / "job.toml", status=3)
    assert read_files(tmp_path / "out/scores") == expected_files
    assert [step["step"] for step in report["steps"] if "error" in step] == ["train", "score"]
    assert read_run_report(tmp_path)["status"] == "incomplete"


def test_failed_index_step_is_recorded_in_a_first_run_report(tmp_path):
    with pytest.raises(InvalidInputError, match="does not exist"):
        run_job(tmp_path, FULL_JOB)
    report = read_run_report(tmp_path)
    assert report["status"] == "failed"
    assert "does not exist" in report["error"]


@pytest.mark.usefixtures("previous_report")
def test_unexpected_exception_replaces_the_previous_report(photos, tmp_path, monkeypatch):
    def raise_error(*arguments, **options):
        raise RuntimeError("a bug")

    monkeypatch.setattr(foveal.Index, "neighbors", raise_error)
    run_job(tmp_path, FULL_JOB)
    report = read_run_report(tmp_path)
    assert report["status"] == "incomplete"
    assert report["steps"][1]["error"] == "unexpected RuntimeError: a bug"

    monkeypatch.setattr(job_runner, "synchronize_index", raise_error)
    with pytest.raises(RuntimeError, match="a bug"):
        run_job(tmp_path, FULL_JOB)
    report = read_run_report(tmp_path)
    assert (report["status"], report["error"]) == ("failed", "unexpected RuntimeError: a bug")


@pytest.mark.usefixtures("previous_report")
@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGTERM, "failed"), (signal.SIGKILL, "running")]
)
def test_signal_replaces_the_previous_report(
    photos, tmp_path, monkeypatch, signal_number, expected_status
):
    marker = tmp_path / "decoder-started"
    code = BLOCKING_STARTUP_CODE.format(marker=str(marker))
    for name, value in make_startup_environment(tmp_path, code).items():
        monkeypatch.setenv(name, value)
    with subprocess.Popen(
        [*command.FOVEAL_COMMAND, "run", write_job(tmp_path, INDEX_JOB)]
    ) as process:
        wait_until(marker.exists)
        process.send_signal(signal_number)
    assert process.returncode != 0
    assert read_run_report(tmp_path)["status"] == expected_status


@pytest.mark.usefixtures("previous_report")
@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("[neighbors]", "[neighbours]", "did you mean 'neighbors'"),
        ("recipe =", "recipie =", "index: .*did you mean 'recipe'"),
        ('"sacm"', '"scam"', "did you mean 'sacm'"),
        ("k = 3", "k = 0", r"neighbors\.k"),
        ('name = "colors"', 'name = "colors"\nkernel = "rfb"', "did you mean 'rbf'"),
        ("neighbors.parquet", "neighbors.xlsx", "cannot infer the format"),
        ('to = "index"', "", r"index\.to"),
        ("[cleanup]", '[report]\nout = "report.pdf"', r"\.html"),
        ("[cleanup]", "[cleanup", "is not valid TOML"),
        pytest.param("k = 3", f"k = {'[' * 5000}{']' * 5000}", "nested too deeply", id="arrays"),
        pytest.param("k = 3", f"{'a.' * 2000}a = 1", "unknown setting 'a'", id="dotted keys"),
        pytest.param(
            "[index]", f"[index]\nindex_options.{'a.' * 2000}a = 1", "nested", id="options"
        ),
        ("[cleanup]", "[cleanup]\nkeep_days = inf", r"cleanup\.keep_days.*finite"),
        ("[cleanup]", "[cleanup]\ngrace_hours = nan", r"cleanup\.grace_hours.*finite"),
        ("[index]", "[index]\ntimeout = inf", r"index\.timeout.*finite"),
        ("k = 3", "weights = { cm = nan }", r"weights\.cm.*finite"),
    ],
)
def test_invalid_job_is_rejected_before_any_step_and_replaces_the_previous_report(
    photos, tmp_path, valid_text, invalid_text, message
):
    with pytest.raises(foveal.FovealError, match=message) as error:
        run_job(tmp_path, FULL_JOB.replace(valid_text, invalid_text))
    assert not (tmp_path / "index").exists()
    report = read_run_report(tmp_path)
    assert (report["status"], report["error"]) == ("failed", str(error.value))


@pytest.mark.parametrize("invalid_text", ["[neighbors]", "[neighbors"])
def test_invalid_job_replaces_a_report_that_needs_the_index_options(
    minio, previous_report, tmp_path, invalid_text
):
    bucket = minio.create_bucket({"run.json": json.dumps(previous_report).encode()})
    job = INDEX_JOB.replace("out/", f"{bucket.url}/photos/").replace('"index"', f'"{bucket.url}/i"')
    job += f'index_options = {{ endpoint_url = "{minio.endpoint}" }}\n{invalid_text}'
    with pytest.raises(InvalidInputError):
        run_job(tmp_path, job)
    assert json.loads(bucket.fs.cat(f"{bucket.name}/photos/run.json"))["status"] == "failed"


def test_invalid_job_does_not_replace_a_file_that_is_not_a_run_report(tmp_path):
    write_files(tmp_path, {"out/run.json": b'{"steps": ["mine"]}'})
    with pytest.raises(InvalidInputError, match=r"neighbors\.out"):
        run_job(tmp_path, INDEX_JOB + "[neighbors]")
    assert read_run_report(tmp_path) == {"steps": ["mine"]}


@pytest.mark.usefixtures("previous_report")
@pytest.mark.parametrize(
    ("neighbors_output", "score_output"),
    [
        ("results.csv", "results.csv"),
        ("results/", "./results/"),
        ("results/", "results/scores/"),
        ("results/neighbors.csv", "results/"),
        ("results/", "link/"),
        ("results/", "out/"),
    ],
)
def test_overlapping_outputs_are_rejected_before_any_step(
    photos, tmp_path, neighbors_output, score_output
):
    (tmp_path / "results").mkdir()
    (tmp_path / "link").symlink_to("results")
    job = FULL_JOB.replace("out/neighbors.parquet", neighbors_output).replace(
        "out/scores/", score_output
    )
    with pytest.raises(SafetyCheckError, match="overlap"):
        run_job(tmp_path, job)
    assert not (tmp_path / "index").exists()
    assert read_run_report(tmp_path)["status"] == "failed"


@pytest.mark.parametrize(
    ("output", "input_name"),
    [
        ("out/neighbors.parquet", "labels.csv"),
        ("out/scores/", "labels.csv"),
        ("out/scores/", "files.csv"),
        ("out/scores/", "photos/"),
        ("out/scores/", "index/rows/"),
        ("out/run.json", "labels.csv"),
        ("out/run.json", "files.csv"),
        ("out/run.json", "job.toml"),
        ("out/run.json", "photos/red/000.jpg"),
        ("out/run.json", "index/foveal.json"),
    ],
)
def test_output_that_is_an_input_is_rejected_before_any_step(photos, tmp_path, output, input_name):
    (tmp_path / "labels.csv").write_text(LABELS_CSV)
    (tmp_path / "files.csv").write_text("path\nphotos/red/000.jpg\nphotos/red/001.jpg\n")
    job = LABEL_FILE_JOB.replace('"photos"', '"files.csv"').replace(output, input_name)
    job_file = write_job(tmp_path, job)
    expected_files = read_files(tmp_path)
    with pytest.raises(SafetyCheckError):
        foveal.run(job_file)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("setting", "expected_item_count"),
    [('include = ["red"]', 8), ('exclude = ["red"]', 17), ("max_pixels = 6000", 24)],
)
def test_deleting_a_filter_from_the_job_file_resets_it(
    photos, tmp_path, setting, expected_item_count
):
    write_files(photos, {"large.jpg": make_jpeg(1, size=(100, 100))})
    assert run_job(tmp_path, INDEX_JOB + setting)["steps"][0]["items"] == expected_item_count
    assert run_job(tmp_path, INDEX_JOB)["steps"][0]["items"] == 25


def test_deleting_shots_from_the_job_file_detects_the_shots_again(index_root, tmp_path):
    video = make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)])
    write_files(tmp_path, {"photos/a.mp4": video, "lists/a.csv": b"first_frame,last_frame\n0,9\n"})
    run_job(tmp_path, INDEX_JOB + 'shots = "lists"')
    assert foveal.open(index_root).table()["id"].to_pylist() == ["a.mp4#frames=0-9"]
    run_job(tmp_path, INDEX_JOB)
    assert foveal.open(index_root).table()["first_frame"].to_pylist() == [0, 25]


def test_deleting_pin_vocabulary_from_the_job_file_resets_it(photos, index_root, tmp_path):
    run_job(tmp_path, INDEX_JOB + "pin_vocabulary = true")
    assert foveal.open(index_root).stored_snapshot.manifest.pin_vocabulary
    run_job(tmp_path, INDEX_JOB)
    assert not foveal.open(index_root).stored_snapshot.manifest.pin_vocabulary

"""Tests of which output directories `demo` accepts and which it refuses."""

import os
import shutil

import pytest

import foveal
from foveal.io.location import Location
from foveal.storage.repository import Repository
from foveal.workflows import sample_images
from foveal.workflows.demo_directory import DemoDirectory
from tests.support.collections import make_class_files, make_jpeg, write_files

#: The table of steps in the report of the demo of release 0.1.0, without some of its columns.
RELEASE_REPORT = """<table>
  <tr><th scope="col">step</th><th scope="col">seconds</th></tr>
  <tr><td>index</td><td>8.480</td></tr>
</table>
"""


@pytest.fixture(scope="module")
def demo_backup(tmp_path_factory):
    """A directory with `images`, and a finished demo of them in `backup`."""
    directory = tmp_path_factory.mktemp("demo")
    foveal.demo(write_files(directory / "images", make_class_files(4)), directory / "backup")
    return directory


@pytest.fixture
def demo_images(demo_backup):
    return demo_backup / "images"


@pytest.fixture(params=["recorded", "release"])
def demo_output(request, demo_backup, tmp_path):
    """The output of a finished demo, with the record file or, as in release 0.1.0, without it."""
    directory = shutil.copytree(demo_backup / "backup", tmp_path / "output")
    if request.param == "release":
        (directory / ".foveal-demo.json").unlink()
        report = directory / "report.html"
        modified_time = report.stat().st_mtime_ns
        report.write_text(RELEASE_REPORT)
        os.utime(report, ns=(modified_time, modified_time))
    return directory


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_demo_refused(images, directory, expected_message):
    original_files = read_all_files(directory)
    with pytest.raises(foveal.SafetyCheckError, match=expected_message):
        foveal.demo(images, directory)
    assert read_all_files(directory) == original_files


def prepare_sample_directory(directory):
    """Prepare `directory` as the demo does, and return the file names of one sample class."""
    with DemoDirectory(Location.from_string(directory), None).prepare():
        return sorted(path.name for path in (directory / "photos/pagoda").iterdir())


@pytest.mark.parametrize("uses_samples", [True, False])
def test_demo_refuses_directory_with_user_index(index, photos, tmp_path, uses_samples):
    index.train("folders")
    index.neighbors(out=tmp_path / "neighbors.parquet")
    (tmp_path / "report.html").write_text("user report")
    assert_demo_refused(None if uses_samples else photos, tmp_path, "not written by the demo")


def test_demo_refuses_directory_with_only_user_index(photos, tmp_path, minimal_recipe):
    foveal.index(photos, tmp_path / "output/index", recipe=minimal_recipe)
    assert_demo_refused(photos, tmp_path / "output", "index was not written by the demo")
    assert_demo_refused(None, tmp_path / "output", "is an index of")


def test_demo_refuses_s3_prefix_with_user_index(bucket, minimal_recipe):
    foveal.index(f"{bucket.url}/photos", f"{bucket.url}/index", recipe=minimal_recipe)
    original_keys = bucket.fs.find(bucket.name)
    for images in (None, f"{bucket.url}/photos"):
        with pytest.raises(foveal.SafetyCheckError, match="not written by the demo"):
            foveal.demo(images, bucket.url)
    assert bucket.fs.find(bucket.name) == original_keys


def test_demo_reruns_on_s3(bucket):
    reports = [foveal.demo(f"{bucket.url}/photos/red", f"{bucket.url}/demo") for _ in range(2)]
    assert [report["indexed"]["added"] for report in reports] == [8, 0]


def test_demo_reruns_on_earlier_output(demo_images, demo_output):
    assert foveal.demo(demo_images, demo_output)["indexed"]["unchanged"] == 12


def test_demo_keeps_model_that_user_trained(demo_images, demo_output):
    labels = "id,label\nred/000.jpg,a\nred/001.jpg,a\nblue/000.jpg,b\nblue/001.jpg,b\n"
    (demo_output.parent / "labels.csv").write_text(labels)
    foveal.open(demo_output / "index").train("folders", demo_output.parent / "labels.csv")
    assert_demo_refused(demo_images, demo_output, "the model 'folders'")


def test_demo_keeps_neighbors_that_user_wrote(demo_images, demo_output):
    foveal.open(demo_output / "index").neighbors(2, out=demo_output / "neighbors.parquet")
    assert_demo_refused(demo_images, demo_output, "neighbors.parquet")


def test_demo_keeps_report_that_user_wrote(demo_images, demo_output):
    (demo_output / "report.html").write_text("user report")
    assert_demo_refused(demo_images, demo_output, "report.html")


def test_demo_keeps_index_that_user_created(demo_images, demo_output, minimal_recipe):
    shutil.rmtree(demo_output / "index")
    foveal.index(demo_images, demo_output / "index", recipe=minimal_recipe)
    assert_demo_refused(demo_images, demo_output, "index was not written by the demo")


def test_demo_reruns_after_interruption_and_after_kill(demo_images, tmp_path, monkeypatch):
    def interrupt_demo(*arguments, **keywords):
        # A killed process leaves the directory as it is at this moment.
        shutil.copytree(tmp_path / "interrupted", tmp_path / "killed")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(foveal.Index, "score", interrupt_demo)
        with pytest.raises(KeyboardInterrupt):
            foveal.demo(demo_images, tmp_path / "interrupted")

    for name in ("interrupted", "killed"):
        assert foveal.demo(demo_images, tmp_path / name)["indexed"]["unchanged"] == 12


@pytest.mark.parametrize("has_credits", [True, False])
def test_demo_completes_samples_of_interrupted_release(tmp_path, has_credits):
    Repository(Location.from_string(tmp_path / "index")).initialize()
    sample_images.write_samples(Location.from_string(tmp_path / "photos"))
    (tmp_path / "photos/pagoda/15.jpg").unlink()
    if not has_credits:
        (tmp_path / "photos/CREDITS.txt").unlink()
    assert len(prepare_sample_directory(tmp_path)) == 16


def test_demo_adds_no_samples_to_user_images(tmp_path):
    prepare_sample_directory(tmp_path)
    (tmp_path / "photos/pagoda/00.jpg").rename(tmp_path / "photos/pagoda/user.jpg")
    assert "00.jpg" not in prepare_sample_directory(tmp_path)

    shutil.rmtree(tmp_path / "photos")
    write_files(tmp_path, {"photos/user.jpg": make_jpeg(1)})
    assert_demo_refused(None, tmp_path, "photos was not written by the demo")

"""Conditions for refitting the vocabulary. The benchmark measures precision on real images."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import foveal
from tests.indexing.reports import get_file_counts
from tests.support.collections import make_class_files, make_jpeg, write_files
from tests.support.reference import assert_same_contents

RECIPE = """
size = 64
blocks = [{ name = "fisher", descriptor = "fisher", length = 16, concepts = true }]
"""
INITIAL_FILE_COUNT = 400


def make_disk_files(first_seed, file_count):
    return {
        f"disks/{seed}.jpg": make_jpeg(seed) for seed in range(first_seed, first_seed + file_count)
    }


def make_stripe_files(file_count):
    """Return JPEG files of stripes, whose features differ from the disks of `make_jpeg`."""
    files = {}
    for seed in range(file_count):
        generator = np.random.default_rng(seed)
        stripes = np.sin(np.arange(80) * generator.uniform(0.6, 1.2))[None, :, None]
        pixels = 128 + 100 * stripes + generator.normal(0, 4, (64, 80, 3))
        encoded = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG")
        files[f"stripes/{seed}.jpg"] = encoded.getvalue()
    return files


def read_vocabulary_entry(index_root):
    return json.loads(max(index_root.glob("manifests/*.json")).read_text())["vocabulary"]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("recipe"), {"f.toml": RECIPE.encode()}) / "f.toml"


@pytest.fixture(scope="module")
def initial_run_directory(tmp_path_factory, recipe):
    directory = tmp_path_factory.mktemp("first-run")
    write_files(directory / "disks", make_disk_files(0, INITIAL_FILE_COUNT))
    foveal.index(directory / "disks", directory / "index", recipe=recipe)
    return directory


@pytest.fixture
def source(initial_run_directory, tmp_path, index_root):
    """A copy of the first run's files, with a copy of its index at `index_root`."""
    source = shutil.copytree(initial_run_directory / "disks", tmp_path / "disks")
    shutil.copytree(initial_run_directory / "index", index_root)
    assert foveal.index(source, index_root, moved=True).unchanged == INITIAL_FILE_COUNT
    return source


def test_different_content_causes_refit_that_equals_fresh_index(
    source, index_root, tmp_path, recipe
):
    write_files(source, make_stripe_files(120))
    objects_before = set(index_root.rglob("*"))
    dry_run = foveal.index(source, index_root, dry_run=True)
    assert "no longer represents" in dry_run.refit
    assert set(index_root.rglob("*")) == objects_before
    report = foveal.index(source, index_root)
    assert (report.refit, report.added, report.changed) == (dry_run.refit, 120, INITIAL_FILE_COUNT)
    assert get_file_counts(dry_run) == get_file_counts(report)
    foveal.index(source, tmp_path / "fresh", recipe=recipe)
    assert_same_contents(foveal.open(index_root), foveal.open(tmp_path / "fresh"))
    rerun = foveal.index(source, index_root)
    assert (rerun.refit, rerun.snapshot) == (None, report.snapshot)


def test_small_additions_accumulate_to_one_refit(source, index_root):
    stripe_files = list(make_stripe_files(150).items())
    reports = [
        foveal.index(write_files(source, dict(stripe_files[start : start + 30])), index_root)
        for start in range(0, 150, 30)
    ]
    assert [report.refit is not None for report in reports] == [False, False, False, True, False]


def test_similar_content_causes_no_refit(source, index_root):
    report = foveal.index(write_files(source, make_disk_files(INITIAL_FILE_COUNT, 120)), index_root)
    assert get_file_counts(report) == {"added": 120, "unchanged": INITIAL_FILE_COUNT}


def test_documents_cause_no_refit(source, index_root):
    report = foveal.index(
        write_files(source, {f"{n}.pdf": b"%PDF" for n in range(900)}), index_root
    )
    assert get_file_counts(report) == {"skipped": 900, "unchanged": INITIAL_FILE_COUNT}


def test_pinned_vocabulary_survives_drift_and_rebuild(source, index_root):
    expected_hash = read_vocabulary_entry(index_root)["sha256"]
    foveal.index(source, index_root, pin_vocabulary=True)
    write_files(source, make_stripe_files(120))
    assert get_file_counts(foveal.index(source, index_root)) == {
        "added": 120,
        "unchanged": INITIAL_FILE_COUNT,
    }
    assert foveal.index(source, index_root, rebuild=True).changed == INITIAL_FILE_COUNT + 120
    assert read_vocabulary_entry(index_root)["sha256"] == expected_hash
    # Unpinning alone causes no refit, because no file has changed.
    assert foveal.index(source, index_root, pin_vocabulary=False).refit is None
    assert foveal.index(write_files(source, make_stripe_files(150)), index_root).refit


def test_refit_is_deferred_until_indexed_files_can_be_read(source, index_root, tmp_path):
    volume = write_files(tmp_path / "volume", {"a.jpg": make_jpeg(1)})
    (source / "linked").symlink_to(volume)
    foveal.index(source, index_root)
    volume.rename(tmp_path / "unmounted")
    report = foveal.index(write_files(source, make_stripe_files(120)), index_root)
    assert (report.refit, report.items, report.retryable) == (None, INITIAL_FILE_COUNT + 121, 1)
    (tmp_path / "unmounted").rename(volume)
    report = foveal.index(source, index_root)
    assert report.refit
    assert report.items == INITIAL_FILE_COUNT + 121


def test_vocabulary_sample_skips_documents(tmp_path, index_root, recipe):
    files = make_disk_files(0, 100) | {f"{n}.pdf": b"%PDF" for n in range(4000)}
    report = foveal.index(write_files(tmp_path / "mixed", files), index_root, recipe=recipe)
    assert get_file_counts(report) == {"added": 100, "skipped": 4000}
    assert read_vocabulary_entry(index_root)["sampled"] == 100


def test_small_vocabulary_is_independent_of_partitions_and_refitted_at_tenfold_growth(
    tmp_path, index_root
):
    photos = write_files(tmp_path / "photos", make_class_files(2))
    foveal.index(photos, index_root)
    foveal.index(photos, tmp_path / "split", partition_size=1)
    assert_same_contents(foveal.open(index_root), foveal.open(tmp_path / "split"))
    foveal.open(index_root).train("colors")
    write_files(photos, make_disk_files(0, 53))
    assert get_file_counts(foveal.index(photos, index_root)) == {"added": 53, "unchanged": 6}
    write_files(photos, {"last.jpg": make_jpeg(99)})
    assert get_file_counts(foveal.index(photos, index_root)) == {"added": 1, "changed": 59}
    assert len(foveal.open(index_root).score("colors")) == 3 * 60

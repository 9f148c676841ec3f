import io
import os

import numpy as np
import pytest
from PIL import Image

import foveal
from tests.indexing.reports import get_file_counts, read_failure_reasons, read_ids
from tests.support.collections import make_image, make_jpeg, write_files
from tests.support.reference import assert_same_contents, read_contents

# In the decoder subprocess, `step` raises `error` for an image that is 33 pixels wide.
FAULT_INJECTION_CODE = """
import sys
if "serve_calls" in " ".join(sys.orig_argv):
    from foveal.media import images
    from foveal.recipes.extractor import FeatureExtractor
    read_image, add_image = images.read_image, FeatureExtractor.add_image

    def raise_for_marked_image(step, rgb):
        if step == {step!r} and rgb.shape[1] == 33:
            raise {error}

    def read_image_or_raise(*arguments):
        image = read_image(*arguments)
        raise_for_marked_image("decoding", image.rgb)
        return image

    def add_image_or_raise(extractor, rgb):
        raise_for_marked_image("extraction", rgb)
        return add_image(extractor, rgb)

    images.read_image, FeatureExtractor.add_image = read_image_or_raise, add_image_or_raise
"""


def test_files_are_classified_by_content(photos, index_root, minimal_recipe):
    valid_files = {
        "image.dat": make_jpeg(1),
        "no extension": make_jpeg(2),
        "jpeg.PNG": make_jpeg(3),
    }
    invalid_files = {
        "empty.jpg": b"",
        "half.jpg": make_jpeg(4)[:900],
        "page.jpg": b"<!DOCTYPE html>404",
    }
    other_files = dict.fromkeys([".DS_Store", "._a.jpg", "Thumbs.db", "a.json", "a.zip"], b"PK")
    write_files(photos, valid_files | invalid_files | other_files | {".git/x.jpg": make_jpeg(5)})
    (photos / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    report = foveal.index(photos, index_root, recipe=minimal_recipe)
    assert get_file_counts(report) == {"added": 27, "failed": 5, "skipped": 5}
    reasons = read_failure_reasons(index_root)
    assert set(reasons) == {*invalid_files, "dangling.jpg", "pipe.jpg"}
    assert "empty" in reasons["empty.jpg"]
    assert "HTML" in reasons["page.jpg"]


def test_failed_file_is_retried_when_it_or_max_pixels_changes(index, photos, index_root):
    write_files(photos, {"red/000.jpg": b"corrupt", "big.jpg": make_jpeg(1, size=(200, 200))})
    report = foveal.index(photos, index_root, max_pixels=30_000)
    assert get_file_counts(report) == {"unchanged": 23, "failed": 2}
    assert "red/000.jpg" not in read_ids(index_root)
    write_files(photos, {"red/000.jpg": make_jpeg(2)})
    assert get_file_counts(foveal.index(photos, index_root)) == {
        "added": 1,
        "unchanged": 23,
        "failed": 1,
    }
    report = foveal.index(photos, index_root, max_pixels=50_000)
    assert get_file_counts(report) == {"added": 1, "unchanged": 24}


@pytest.mark.parametrize(
    ("step", "error", "retryable_count"),
    [
        ("decoding", "KeyError('injected')", 0),
        ("decoding", "MemoryError()", 1),
        ("extraction", "ZeroDivisionError('injected')", 0),
        ("extraction", "MemoryError()", 1),
    ],
)
def test_exception_fails_one_file_and_keeps_its_previous_row(
    index, photos, index_root, tmp_path, minimal_recipe, monkeypatch, step, error, retryable_count
):
    code = FAULT_INJECTION_CODE.format(step=step, error=error)
    startup_directory = write_files(tmp_path / "startup", {"sitecustomize.py": code.encode()})
    write_files(
        photos, {"green/003.jpg": make_jpeg(1, size=(40, 33)), "green/004.jpg": make_jpeg(2)}
    )
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(startup_directory), prepend=os.pathsep)
        report = foveal.index(photos, index_root)
    assert get_file_counts(report) == {"changed": 1, "unchanged": 22, "failed": 1}
    assert (report.items, report.retryable) == (24, retryable_count)
    assert get_file_counts(foveal.index(photos, index_root)) == {"changed": 1, "unchanged": 23}
    foveal.index(photos, tmp_path / "fresh", recipe=minimal_recipe)
    assert_same_contents(foveal.open(index_root), foveal.open(tmp_path / "fresh"))


def test_index_completes_with_randomly_corrupted_files(photos, index_root):
    generator, files = np.random.default_rng(0), {}
    for image_format in ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "JPEG2000", "AVIF"):
        encoded = io.BytesIO()
        Image.fromarray(make_image(0)).save(encoded, image_format)
        for variant in range(12):
            data = np.frombuffer(encoded.getvalue(), np.uint8).copy()
            offsets = generator.integers(0, 200 if variant % 2 else len(data), 3)
            data[offsets] = generator.integers(0, 256, 3)
            length = len(data) if variant % 3 else len(data) // 2
            files[f"{image_format}-{variant}.jpg"] = data[:length].tobytes()
    report = foveal.index(write_files(photos, files), index_root)
    assert report.added + report.failed == 24 + len(files)
    assert all(
        np.isfinite(block).all() for block in read_contents(foveal.open(index_root))[1].values()
    )


@pytest.mark.parametrize("recipe", ["standard", "sacm", "sfmf"])
def test_recipe_extracts_finite_features_from_degenerate_images(tmp_path, index_root, recipe):
    shapes = {"dot": (1, 1), "line": (1, 300), "column": (300, 1), "panorama": (40, 3000)}
    images = {name: make_image(1, size=shape) for name, shape in shapes.items()}
    images |= {"black": np.zeros((50, 50, 3), np.uint8), "gray": make_image(2)[..., 0]}
    images["ordinary"] = make_image(3)
    photos = tmp_path / "degenerate"
    photos.mkdir()
    for name, pixels in images.items():
        Image.fromarray(pixels).save(photos / f"{name}.png")
    assert foveal.index(photos, index_root, recipe=recipe).added == len(images)
    index = foveal.open(index_root)
    assert all(np.isfinite(block).all() for block in read_contents(index)[1].values())
    assert index.search(images["ordinary"], k=1)["id"].to_pylist() == ["ordinary.png"]


def test_rebuild_does_not_reuse_images_cached_by_an_earlier_run(tmp_path, index_root):
    for seeds in ((1, 2, 3), (3, 1, 2)):
        files = {f"{n}.jpg": make_jpeg(seed, size=(1000, 1100)) for n, seed in enumerate(seeds)}
        foveal.index(write_files(tmp_path / "large", files), index_root, rebuild=True)
        matches = foveal.open(index_root).search(list(files.values()), k=1)
        assert matches["id"].to_pylist() == list(files)

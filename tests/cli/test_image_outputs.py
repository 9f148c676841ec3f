"""Overwrite checks of `saliency` and `shots --keyframes`, and masks of `evaluate saliency`."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import foveal
from foveal.io.location import Location
from foveal.sources.directory import DirectorySource
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import make_jpeg, write_files

IMAGE_SHAPE = 64, 80


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    """A directory with the images `images/a.jpg` and `images/b.jpg`, and a video of two shots."""
    url = request.getfixturevalue("bucket").url if request.param == "s3" else tmp_path
    location = Location.from_string(url) / "work"
    (location / "images/a.jpg").write_bytes(make_jpeg(1, (250, 0, 0)))
    (location / "images/b.jpg").write_bytes(make_jpeg(2, (0, 0, 250)))
    (location / "v.mp4").write_bytes(
        make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)])
    )
    return location


def write_maps(directory, out="maps", method="mb", mask=False):
    images = directory / "images"
    return foveal.write_saliency(images.url, (directory / out).url, method, mask=mask)


def write_keyframes(directory, out="keyframes"):
    return foveal.shots((directory / "v.mp4").url, keyframes=(directory / out).url)


def read_all_files(directory):
    names = [file.name for batch in directory.walk() for file in batch]
    return {name: (directory / name).read_bytes() for name in names}


def read_pixels(file):
    return cv2.imdecode(np.frombuffer(file.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)


def read_comment(file):
    image = Image.open(io.BytesIO(file.read_bytes()))
    return image.info["Comment"] if image.format == "PNG" else image.info["comment"].decode()


def write_unmarked_png(file, pixels):
    """Write `pixels` without the checksum comment that marks Foveal's output, as 0.1.0 did."""
    file.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())


def write_with_pillow(file, pixels, image_format="PNG", **save_options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **save_options)
    file.write_bytes(buffer.getvalue())


def assert_refused(directory, write_images, expected_message):
    original_files = read_all_files(directory)
    with pytest.raises(foveal.SafetyCheckError, match=expected_message):
        write_images(directory)
    assert read_all_files(directory) == original_files


def test_saliency_keeps_user_image_in_output_directory(directory):
    write_with_pillow(directory / "images/edited/b.png", read_pixels(directory / "images/b.jpg"))
    assert_refused(directory, lambda _: write_maps(directory, "images/edited"), "edited/b.png")


@pytest.mark.parametrize("level", [0, 255], ids=["empty", "rectangle"])
def test_saliency_keeps_ground_truth_mask(directory, level):
    ground_truth = np.zeros(IMAGE_SHAPE, np.uint8)
    ground_truth[20:44, 26:54] = level
    write_unmarked_png(directory / "maps/b.png", ground_truth)
    assert_refused(directory, lambda _: write_maps(directory, mask=True), "b.png is not an earlier")


@pytest.mark.parametrize("keeps_checksum_comment", [True, False])
def test_saliency_keeps_edited_map(directory, keeps_checksum_comment):
    write_maps(directory)
    file, metadata = directory / "maps/b.png", PngImagePlugin.PngInfo()
    pixels = read_pixels(file)
    pixels[0, 0] ^= 1 if keeps_checksum_comment else 128
    if keeps_checksum_comment:
        metadata.add_text("Comment", read_comment(file))
    write_with_pillow(file, pixels, pnginfo=metadata)
    assert_refused(directory, lambda _: write_maps(directory), "maps/b.png")


def test_saliency_replaces_marked_maps_and_ignores_other_files(directory):
    write_maps(directory)
    (directory / "maps/notes.png").write_bytes(b"user file")
    (directory / "images/a.jpg").write_bytes(make_jpeg(3, size=(32, 48)))

    assert write_maps(directory, method="sr", mask=True)["written"] == 2
    assert read_pixels(directory / "maps/a.png").shape == (32, 48)
    assert (directory / "maps/notes.png").read_bytes() == b"user file"


@pytest.mark.parametrize(("method", "mask"), [("mb", False), ("mb", True), ("sr", False)])
def test_saliency_replaces_unmarked_maps_of_release(directory, method, mask):
    write_maps(directory, method=method, mask=mask)
    for file in (directory / "maps/a.png", directory / "maps/b.png"):
        write_unmarked_png(file, read_pixels(file))

    assert write_maps(directory)["written"] == 2
    assert read_comment(directory / "maps/a.png").startswith("foveal saliency sha256=")


def test_saliency_keeps_unmarked_file_of_undecodable_image(directory):
    (directory / "images/b.jpg").write_bytes(b"")
    (directory / "maps/b.png").write_bytes(b"user file")

    report = write_maps(directory)
    assert (report["written"], [failure["id"] for failure in report["failures"]]) == (1, ["b.jpg"])
    assert (directory / "maps/b.png").read_bytes() == b"user file"


def test_saliency_keeps_marked_map_that_is_its_input(directory):
    write_maps(directory)
    arguments = (directory / "maps/a.png").url, (directory / "maps").url
    assert_refused(directory, lambda _: foveal.write_saliency(*arguments), "a.png is an input")


def test_shots_keeps_user_image_in_keyframe_directory(directory):
    (directory / "keyframes/v-0002.jpg").write_bytes(
        make_jpeg(5, size=make_ellipse_image(1).shape[:2])
    )
    assert_refused(directory, write_keyframes, "v-0002.jpg is not an earlier")


def test_shots_keeps_edited_keyframe(directory):
    write_keyframes(directory)
    file = directory / "keyframes/v-0002.jpg"
    write_with_pillow(file, read_pixels(file) // 2, "JPEG", comment=read_comment(file))
    assert_refused(directory, write_keyframes, "v-0002.jpg was changed")


def test_shots_replaces_marked_and_unmarked_keyframes(directory):
    write_keyframes(directory)
    expected_files = read_all_files(directory)
    file = directory / "keyframes/v-0001.jpg"
    data, comment = file.read_bytes(), read_comment(file).encode()
    # The marker and the length of a JPEG comment occupy the four bytes before its text.
    file.write_bytes(data[: data.index(comment) - 4] + data.partition(comment)[2])

    write_keyframes(directory)
    assert read_all_files(directory) == expected_files


@pytest.mark.parametrize("write_images", [write_maps, write_keyframes])
def test_images_are_not_written_in_index_directories(directory, minimal_recipe, write_images):
    foveal.index((directory / "images").url, (directory / "index").url, recipe=minimal_recipe)
    for out in ("index", "index/maps", "index/rows/new"):
        assert_refused(directory, lambda _, out=out: write_images(directory, out), "of the index")
    write_images(directory, "index/results")
    assert len((directory / "index/results").list_names()) == 2


def test_evaluate_saliency_reports_unusable_masks_as_failures(directory):
    for name in "cd":
        (directory / f"images/{name}.jpg").write_bytes(make_jpeg(3))
    write_maps(directory, mask=True)
    (directory / "maps/c.png").write_bytes(b"")
    write_unmarked_png(directory / "maps/d.png", np.zeros((5, 7), np.uint8))

    scores = foveal.evaluate.saliency((directory / "images").url, (directory / "maps").url)
    reasons = {failure["id"]: failure["reason"] for failure in scores["failures"]}
    assert (scores["images"], reasons.keys()) == (2, {"c.jpg", "d.jpg"})
    assert "maps/c.png" in reasons["c.jpg"]
    assert reasons["d.jpg"].endswith("maps/d.png is 7×5")


def test_evaluate_saliency_lists_shared_directory_once(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.jpg": make_jpeg(1)})
    Image.new("L", IMAGE_SHAPE[::-1], 255).save(tmp_path / "a.png")
    listed_urls, list_batches = [], DirectorySource.list_batches

    def record_listing(source, request):
        listed_urls.append(source.url)
        return list_batches(source, request)

    monkeypatch.setattr(DirectorySource, "list_batches", record_listing)
    assert foveal.evaluate.saliency(tmp_path, tmp_path)["images"] == 1
    assert listed_urls == [str(tmp_path)]

"""A small index with every kind of content that a page must handle.

It has images, video shots, duplicates, failed files, a deleted source file, a model, and names that
contain HTML, URL and template syntax.
"""

import io

import numpy as np
from PIL import Image

import foveal
from tests.media import clips
from tests.support.collections import (
    CLASS_COLORS,
    MINIMAL_RECIPE,
    make_class_files,
    make_jpeg,
    write_files,
)

HTML_MARKUP_NAME = "<img src=x onerror=alert(1)>"
SPECIAL_CHARACTERS_ID = f"""red/{HTML_MARKUP_NAME} "a'&b#c?d=%20+é{{{{7}}}}.jpg"""
DELETED_FILE_ID = "green/007.jpg"
SECOND_SHOT_ID = "clips/film.mp4#frames=25-49"
SIZE_BY_DUPLICATE_ID = {"duplicates/large.jpg": (256, 144), "duplicates/small.jpg": (128, 72)}
_RECIPE = MINIMAL_RECIPE.replace("[\n", '[\n{ name = "signature", descriptor = "signature" },\n')


def build_mixed_index(directory):
    files = make_class_files(8) | {
        SPECIAL_CHARACTERS_ID: make_jpeg(77, CLASS_COLORS["red"]),
        f"blue/{HTML_MARKUP_NAME}.jpg": b"<html>",
        "blue/empty.jpg": b"",
        "clips/film.mp4": clips.make_slideshow_video(
            [clips.make_ellipse_image(1), clips.make_ellipse_image(2)]
        ),
    }
    for name, size in SIZE_BY_DUPLICATE_ID.items():
        buffer = io.BytesIO()
        Image.fromarray(clips.make_ellipse_image(3)).resize(size).save(buffer, "JPEG")
        files[name] = buffer.getvalue()
    source = write_files(directory / "photos", files)
    (directory / "recipe.toml").write_text(_RECIPE)
    foveal.index(source, directory / "index", recipe=directory / "recipe.toml")
    (source / DELETED_FILE_ID).unlink()
    label_lines = [
        f"{name},{name.partition('/')[0].replace('red', HTML_MARKUP_NAME)}"
        for name in make_class_files(8)
    ]
    (directory / "labels.csv").write_text("\n".join(["id,label", *label_lines]))
    index = foveal.open(directory / "index")
    index.train("colors", directory / "labels.csv")
    return index


def decode_image(data):
    """Return the pixels as signed integers, so that differences do not wrap around."""
    return np.asarray(Image.open(io.BytesIO(data))).astype(int)

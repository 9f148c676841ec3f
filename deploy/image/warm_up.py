"""Fills Numba's cache by running Foveal, so a broken installation also fails the image's build."""

import shutil
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

import foveal
from foveal.saliency import DETECTORS

IMAGE_SIZE = 320, 240
FRAME_WIDTH, FRAME_HEIGHT = 256, 192
FRAME_RATE = 25
FRAMES_PER_SHOT = 50


def write_video(path: Path, images: list[np.ndarray]) -> None:
    """Write a video with one shot for each of `images`, which pans by one pixel per frame."""
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE, width=FRAME_WIDTH, height=FRAME_HEIGHT)
        for image in images:
            for left in range(FRAMES_PER_SHOT):
                frame = np.ascontiguousarray(image[:FRAME_HEIGHT, left : left + FRAME_WIDTH])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def compile_kernels(scratch_directory: Path) -> None:
    """Run the demo, every saliency detector, and three recipes on images and a video."""
    demo_directory = scratch_directory / "demo"
    foveal.demo(out=demo_directory, workers=1)
    image_paths = sorted(demo_directory.glob("photos/*/00.jpg"))  # One image of each class.
    images = [np.asarray(Image.open(path).resize(IMAGE_SIZE)) for path in image_paths]
    for detector_name in DETECTORS:
        foveal.saliency_map(images[0], detector_name)

    source = shutil.copytree(image_paths[0].parent, scratch_directory / "source")
    write_video(source / "video.mp4", images)
    for recipe in ("standard", "sacm", "sfmf"):
        foveal.index(source, scratch_directory / recipe, recipe=recipe, workers=1)
        index = foveal.open(scratch_directory / recipe)
        index.neighbors()
        index.search(images[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compile_kernels(Path(temporary_directory))

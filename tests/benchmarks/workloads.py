"""Large inputs generated from the public datasets, and a virtual environment for the baselines.

They are kept in the scratch directory, and later benchmark runs reuse them.
"""

import shutil
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

RECIPE_NAMES = "standard", "hybrid", "sacm", "sfmf"
#: The glob pattern of each dataset's images, relative to the data directory.
DATASET_PATTERNS = {"thumbnails": "corel50/*/*.jpg", "400×300": "ecssd250/images/*.jpg"}
_FILES_PER_DIRECTORY = 1000
# These need a separate environment, because two builds of OpenCV cannot be installed together.
_BASELINE_PACKAGES = [
    "opencv-contrib-python-headless",
    "pillow",
    "torch==2.13.0",
    "click",
    "platformdirs",
    "tqdm",
]


def list_dataset_images(data_directory, dataset):
    """Return the sorted image paths of `dataset`, which is a key of `DATASET_PATTERNS`."""
    return sorted(data_directory.glob(DATASET_PATTERNS[dataset]))


def make_linked_images(data_directory, scratch_directory, dataset, file_count):
    """Return a directory of `file_count` hard links that cycle through the images of `dataset`."""
    directory = scratch_directory / f"{dataset}-{file_count}"
    if directory.exists():
        return directory
    # The data directory may be on another file system, so the links point at copies.
    copy_directory = scratch_directory / f"{dataset}-originals"
    copy_directory.mkdir(exist_ok=True)
    copies = [
        shutil.copyfile(path, copy_directory / path.name)
        for path in list_dataset_images(data_directory, dataset)[:file_count]
    ]
    staging_directory = remove_directory(scratch_directory / "staging")
    for index, copy in enumerate(islice(cycle(copies), file_count)):
        link = staging_directory / f"{index // _FILES_PER_DIRECTORY:03d}" / f"{index}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.hardlink_to(copy)
    return staging_directory.rename(directory)


def generate_blended_images(paths, rng):
    """Yield an infinite sequence of 144×96 images, each a blend of two random crops of `paths`."""
    images = [Image.open(path).convert("RGB").resize((192, 128)) for path in paths]

    def make_random_crop():
        left, top = rng.uniform(0, (96, 64))
        image = images[rng.integers(len(images))]
        return image.resize((144, 96), box=(left, top, left + 96, top + 64))

    while True:
        yield Image.blend(make_random_crop(), make_random_crop(), 0.5)


def make_blended_scenes(data_directory, scratch_directory, image_count):
    """Return a directory of `image_count` blends, with a subdirectory for each class of scene8."""
    directory = scratch_directory / f"scenes-{image_count}"
    if directory.exists():
        return directory
    staging_directory = remove_directory(scratch_directory / "staging")
    class_directories = sorted(filter(Path.is_dir, (data_directory / "scene8").iterdir()))
    for class_index, class_directory in enumerate(class_directories):
        output_directory = staging_directory / class_directory.name
        output_directory.mkdir(parents=True)
        images = generate_blended_images(
            sorted(class_directory.glob("*.jpg")), np.random.default_rng(class_index)
        )
        for image_index in range(class_index, image_count, len(class_directories)):
            next(images).save(output_directory / f"{image_index}.jpg", quality=90)
    return staging_directory.rename(directory)


def make_large_jpegs(data_directory, scratch_directory, file_count):
    """Return a directory of `file_count` hard links to one 12-megapixel JPEG.

    The image is a 10×10 mosaic of photographs, so its detail and file size resemble a camera's.
    """
    directory = remove_directory(scratch_directory / f"12-megapixels-{file_count}")
    directory.mkdir()
    paths = list_dataset_images(data_directory, "400×300")[:100]
    images = [cv2.resize(cv2.imread(str(path)), (400, 300)) for path in paths]
    mosaic = np.vstack([np.hstack(images[start : start + 10]) for start in range(0, 100, 10)])
    cv2.imwrite(str(directory / "0.jpg"), mosaic, [cv2.IMWRITE_JPEG_QUALITY, 85])
    for index in range(1, file_count):
        (directory / f"{index}.jpg").hardlink_to(directory / "0.jpg")
    return directory


def remove_directory(directory):
    """Delete `directory` if it exists, and return its path."""
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def install_baseline_programs(scratch_directory):
    """Install the baselines' virtual environment if it is missing, and return its `bin` path."""
    bin_directory = scratch_directory / "baselines" / "bin"
    if not (bin_directory / "scenedetect").exists():
        subprocess.run([sys.executable, "-m", "venv", bin_directory.parent], check=True)
        for packages in (_BASELINE_PACKAGES, ["--no-deps", "scenedetect==0.7.3"]):
            subprocess.run([bin_directory / "pip", "install", "--quiet", *packages], check=True)
    return bin_directory

"""Indexes of any size, with real descriptors of seeded random crops of the corel50 images.

An item's `id` is `class/image/crop.jpg`, and its `file` is `class/image.jpg`. Labels from
directories are therefore the classes, and the crops of one image are grouped like a video's shots.
"""

import shutil
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from joblib import Parallel, delayed

import foveal
from foveal.descriptors.histograms import compute_area_histogram, count_levels
from foveal.descriptors.words import extract_sift_features, fit_words
from foveal.primitives.batching import make_batch_slices
from foveal.primitives.lbp import compute_lbp_codes
from foveal.recipes.extractor import FeatureExtractor
from foveal.recipes.image_context import ImageContext
from foveal.recipes.recipe import Recipe
from foveal.storage.rows import convert_to_column

# Each side of a crop is at least this fraction of the image's side.
_MIN_CROP_SIDE_FRACTION = 0.5
_TARGET_ROWS_PER_TASK = 8192
_MAX_IMAGES_PER_TASK = 250
# This has the blocks of `sfmf`, but computes the foreground mask with one fast detector.
_HISTOGRAM_RECIPE = Recipe.from_built_in("sfmf").replace(
    detectors=("mb",), fusion="mean", cut="threshold"
)


class _Crop(NamedTuple):
    rows: slice
    columns: slice
    is_mirrored: bool


def build_crop_index(
    data_directory, scratch_directory, item_count, recipe="histograms", worker_count=1
):
    """Return the path of an index of `item_count` crops, building it unless it already exists.

    The `recipe` "histograms" has the 702 bins of `sfmf`. Its minimum-barrier mask and its SIFT
    words are computed once per image and then cropped. It stores no vocabulary, so it can be
    searched only by id. Any other recipe extracts the features of each crop in full.
    """
    index_root = scratch_directory / f"crops-{recipe}-{item_count}"
    if index_root.exists():
        return index_root
    scratch_directory.mkdir(parents=True, exist_ok=True)
    paths = sorted(data_directory.glob("corel50/*/*.jpg"))
    if recipe == "histograms":
        extract_blocks, metadata = partial(_extract_histograms, _fit_word_centers(paths)), None
    else:
        extract_blocks, metadata = _make_full_extractor(data_directory, scratch_directory, recipe)
    crop_counts = np.diff(np.arange(len(paths) + 1) * item_count // len(paths))
    # An image's number is also the seed of its crops.
    images = [(seed, paths[seed], crop_counts[seed]) for seed in np.flatnonzero(crop_counts)]
    batch_size = int(np.clip(_TARGET_ROWS_PER_TASK // crop_counts.max(), 1, _MAX_IMAGES_PER_TASK))
    tables = Parallel(worker_count, return_as="generator")(
        delayed(_make_crop_table)(extract_blocks, images[batch])
        for batch in make_batch_slices(len(images), batch_size)
    )
    table_path, temporary_root = (
        index_root.with_suffix(".parquet"),
        index_root.with_suffix(".unfinished"),
    )
    first_table = next(tables)
    schema = first_table.schema.with_metadata(metadata or {})
    with pq.ParquetWriter(table_path, schema, compression="none", use_dictionary=False) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)
    shutil.rmtree(temporary_root, ignore_errors=True)
    foveal.import_table(table_path, temporary_root, None if metadata else "sfmf")
    table_path.unlink()
    return temporary_root.rename(index_root)


def _make_crop_table(extract_blocks, images):
    """Return one row per crop for `images`, which are tuples of seed, path and crop count."""
    cv2.setNumThreads(1)
    ids, files, blocks_by_image = [], [], []
    for seed, path, crop_count in images:
        rgb = _read_rgb(path)
        blocks_by_image.append(extract_blocks(rgb, _sample_crops(seed, rgb.shape[:2], crop_count)))
        ids += [f"{path.parent.name}/{path.stem}/{number:04d}.jpg" for number in range(crop_count)]
        files += [f"{path.parent.name}/{path.name}"] * crop_count
    columns = {"id": ids, "file": files}
    for name in blocks_by_image[0]:
        columns[name] = convert_to_column(np.vstack([blocks[name] for blocks in blocks_by_image]))
    return pa.table(columns)


def _sample_crops(seed, image_shape, crop_count):
    """Return random crops of an image of `image_shape`. Every second one is mirrored."""
    rng = np.random.default_rng(seed)
    sizes = (
        (rng.uniform(_MIN_CROP_SIDE_FRACTION, 1, (crop_count, 2)) * image_shape).round().astype(int)
    )
    corners = rng.integers(0, image_shape - sizes, endpoint=True)
    return [
        _Crop(slice(top, top + height), slice(left, left + width), is_mirrored=number % 2 == 1)
        for number, (top, left, height, width) in enumerate(np.hstack([corners, sizes]).tolist())
    ]


def _read_rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def _fit_word_centers(paths):
    """Fit the SIFT vocabulary to 100 descriptors from every 50th of `paths`."""
    descriptors = np.concatenate(
        [extract_sift_features(_read_rgb(path))[1][:100] for path in paths[::50]]
    )
    return fit_words(descriptors, _HISTOGRAM_RECIPE.get_block("fg_words").size)


def _extract_histograms(word_centers, rgb, crops):
    """Return the blocks of `_HISTOGRAM_RECIPE` for `crops`, from features of the whole image."""
    foreground_mask = ImageContext(rgb, _HISTOGRAM_RECIPE).mask
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL))
    lbp_codes = compute_lbp_codes(value)
    mirrored_lbp_codes = compute_lbp_codes(cv2.flip(value, 1))[:, ::-1].copy()
    keypoints, descriptors = extract_sift_features(rgb)
    y, x = keypoints.T
    words = np.argmin((word_centers**2).sum(axis=1) - 2 * descriptors @ word_centers.T, axis=1)
    # Foreground words are counted in a second set of bins.
    words[foreground_mask[y, x] > 0] += len(word_centers)
    histograms = {block.name: [] for block in _HISTOGRAM_RECIPE.blocks}
    for rows, columns, is_mirrored in crops:
        crop_mask = foreground_mask[rows, columns].copy()
        lbp = mirrored_lbp_codes if is_mirrored else lbp_codes
        counts = {
            name: count_levels(channel[rows, columns], crop_mask)
            for name, channel in {"hue": hue, "saturation": saturation, "lbp": lbp}.items()
        }
        word_mask = (y >= rows.start) & (y < rows.stop) & (x >= columns.start) & (x < columns.stop)
        word_counts = np.bincount(words[word_mask], minlength=2 * len(word_centers))
        counts["words"] = word_counts.astype(np.int32)
        for block in _HISTOGRAM_RECIPE.blocks:
            area_counts = counts[block.descriptor].reshape(2, -1)
            histograms[block.name].append(
                compute_area_histogram(area_counts, block.area, block.size)
            )
    return {name: np.array(vectors, np.float32) for name, vectors in histograms.items()}


def _make_full_extractor(data_directory, scratch_directory, recipe):
    """Return a function that extracts the blocks of `recipe`, and the metadata for their import.

    The vocabulary is fitted to the uncropped images. The metadata contains it and the recipe.
    """
    index_root = scratch_directory / f"corel50-{recipe}"
    foveal.index(data_directory / "corel50", index_root, recipe=recipe)
    index, export_path = foveal.open(index_root), index_root.with_suffix(".parquet")
    index.export(export_path)
    extract_blocks = partial(
        _extract_recipe_blocks, index.recipe, index.stored_snapshot.load_vocabulary()
    )
    return extract_blocks, pq.read_schema(export_path).metadata


def _extract_recipe_blocks(recipe, vocabulary, rgb, crops):
    extractor = FeatureExtractor(recipe, vocabulary)
    for rows, columns, is_mirrored in crops:
        pixels = rgb[rows, columns]
        extractor.add_image(np.ascontiguousarray(np.fliplr(pixels) if is_mirrored else pixels))
    return extractor.get_blocks()

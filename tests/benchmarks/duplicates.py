"""The recall, precision and cost of `foveal duplicates` on real images with edited duplicates."""

import shutil
from itertools import combinations, cycle, islice

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.benchmarks.edits import EDITS, encode_edited_image
from tests.benchmarks.measurement_tools import measure_foveal
from tests.benchmarks.workloads import generate_blended_images, remove_directory

# The file name of a duplicate is its unedited image's name, this separator, and a suffix.
DUPLICATE_NAME_SEPARATOR = "@"


def run_benchmark(data_directory, scratch_directory, item_counts=(25_000, 100_000)):
    """Yield the result rows for the data sets in the directory `data_directory`."""
    # The thresholds were tuned on the Corel classes with even indices, so this uses the odd ones.
    class_directories = sorted(
        path for path in (data_directory / "corel50").iterdir() if path.is_dir()
    )
    corel_paths = [file for path in class_directories[1::2] for file in sorted(path.glob("*.jpg"))]
    ecssd_paths = sorted((data_directory / "ecssd250").rglob("*.jpg"))
    yield from measure_quality("Corel", corel_paths, scratch_directory)
    yield from measure_quality(
        "scene8", sorted((data_directory / "scene8").rglob("*.jpg")), scratch_directory
    )
    yield from measure_quality(
        "ECSSD enlarged", ecssd_paths, scratch_directory, edits_per_image=4, scale=5
    )
    for item_count in item_counts:
        yield measure_cost(corel_paths + ecssd_paths, scratch_directory, item_count)


def measure_quality(dataset_name, files, scratch_directory, edits_per_image=1, scale=1):
    """Yield the recall for each edit, and then the precision of the pairs within groups."""
    directory = remove_directory(scratch_directory / dataset_name)
    ids_by_edit = write_edited_collection(directory, files, edits_per_image, scale)
    table, _ = index_and_find_duplicates(directory)
    groups = dict(zip(table["id"].to_pylist(), table["group"].to_pylist(), strict=True))
    kept_ids = set(table.filter(table["keep"])["id"].to_pylist())
    for edit_name, edited_ids in ids_by_edit.items():
        detected_mask = [
            edited_id in groups and groups[edited_id] == groups.get(get_original_id(edited_id))
            for edited_id in edited_ids
        ]
        yield {
            "data": dataset_name,
            "edit": edit_name,
            "duplicates": len(edited_ids),
            "recall %": round(100 * float(np.mean(detected_mask)), 1),
            "kept instead of the original": len(kept_ids.intersection(edited_ids)),
        }
    correct_mask = [
        get_original_id(first_id) == get_original_id(second_id)
        for group in table.group_by("group").aggregate([("id", "list")])["id_list"].to_pylist()
        for first_id, second_id in combinations(group, 2)
    ]
    precision_percent = round(100 * float(np.mean(correct_mask)), 1)
    yield {"data": dataset_name, "pairs": len(correct_mask), "precision %": precision_percent}


def write_edited_collection(directory, files, edits_per_image, scale):
    """Write `files`, enlarged by `scale`, and their duplicates. Return the ids for each edit."""
    directory.mkdir(parents=True)
    rng, edit_names = np.random.default_rng(0), cycle(EDITS)
    ids_by_edit = {edit_name: [] for edit_name in EDITS}
    for file in (files[i] for i in rng.permutation(len(files))):
        original_path = directory / f"{file.parent.name}_{file.name}"
        shutil.copyfile(file, original_path)
        if scale > 1:
            image = Image.open(file).convert("RGB")
            image.resize([side * scale for side in image.size]).save(original_path, quality=95)
        image = Image.open(original_path).convert("RGB")
        for edit_name in islice(edit_names, edits_per_image):
            edited_id = (
                f"{original_path.name}{DUPLICATE_NAME_SEPARATOR}{list(EDITS).index(edit_name)}.jpg"
            )
            (directory / edited_id).write_bytes(encode_edited_image(image, edit_name, rng))
            ids_by_edit[edit_name].append(edited_id)
    return ids_by_edit


def measure_cost(files, scratch_directory, item_count):
    """Measure time and memory on distinct blends of `files`, of which 1 in 20 has a duplicate."""
    directory, rng = (
        remove_directory(scratch_directory / f"blends-{item_count}"),
        np.random.default_rng(0),
    )
    directory.mkdir(parents=True)
    original_count = round(item_count / 1.05)
    duplicate_count, edit_names = item_count - original_count, cycle(EDITS)
    for i, image in enumerate(islice(generate_blended_images(files, rng), original_count)):
        image.save(directory / f"{i}.jpg", quality=90)
        if i < duplicate_count:
            content = encode_edited_image(image, next(edit_names), rng)
            (directory / f"{i}.jpg{DUPLICATE_NAME_SEPARATOR}.jpg").write_bytes(content)
    table, cost = index_and_find_duplicates(directory)
    detected_count = sum(DUPLICATE_NAME_SEPARATOR in item_id for item_id in table["id"].to_pylist())
    return {
        "items": item_count,
        "recall %": round(100 * detected_count / duplicate_count),
        "seconds": round(cost.wall_seconds, 1),
        "CPU-seconds": round(cost.cpu_seconds, 1),
        "peak MiB": round(cost.peak_mib),
    }


def index_and_find_duplicates(directory):
    """Return the table of duplicates in `directory`, and the cost of `foveal duplicates`."""
    index_path, output_path = remove_directory(f"{directory}.index"), f"{directory}.parquet"
    measure_foveal("index", directory, "--to", index_path)
    cost = measure_foveal("duplicates", index_path, "--out", output_path)
    return pq.read_table(output_path), cost


def get_original_id(item_id):
    """Return the id of the unedited image from which `item_id` was derived."""
    return item_id.partition(DUPLICATE_NAME_SEPARATOR)[0]

"""Write the fixture of a storage format with the Foveal version that is on the Python path.

    python -m tests.compatibility.fixture_generator tests/compatibility/format-N

Run this once, when format N is released. A committed fixture is never regenerated. The generator
works in `/collection`, so that no stored location names a real machine. That directory must not
exist, and creating it needs root permission, for example in a container.

The output directory receives:

- `collection/`: the inputs, the indexes in `indexes/`, and command outputs in `results/`.
- `answers/NAME.json`: what `compute_answers` returned for the index NAME.
- `output_commands.json`: the commands that wrote `results/`.

Two indexes use reduced copies of their built-in recipes, to keep every file under 400 KiB.
`standard` has 8 Fisher components in place of 128, which reduces its vocabulary from about 5 MB to
350 kB. `hybrid` has a tiny random network and no Fisher block.
"""

import contextlib
import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

import foveal
from tests.compatibility.command_batch import run_commands
from tests.compatibility.fixture_answers import (
    ORIGINAL_DIRECTORY,
    compute_answers,
    reset_modification_times,
)
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.recipes.tiny_network import make_state_dict
from tests.support.collections import make_class_files, make_jpeg, write_files

STANDARD_RECIPE = """\
size = 256
detectors = ["mb"]
blocks = [
    { name = "fisher", descriptor = "fisher", length = 8, weight = 36, concepts = true },
    { name = "fg_h", descriptor = "hue", area = "foreground" },
    { name = "fg_s", descriptor = "saturation", area = "foreground" },
    { name = "fg_lbp", descriptor = "lbp", area = "foreground", weight = 3 },
    { name = "bg_h", descriptor = "hue", area = "background" },
    { name = "bg_s", descriptor = "saturation", area = "background" },
    { name = "bg_lbp", descriptor = "lbp", area = "background", weight = 2 },
    { name = "sacm", descriptor = "sacm", weight = 0 },
    { name = "signature", descriptor = "signature" },
]
"""
HYBRID_RECIPE = """\
size = 256
detectors = ["mb"]
blocks = [
    { name = "net", area = "whole", weight = 2, concepts = true, NETWORK },
    { name = "fg_net", area = "foreground", weight = 2, NETWORK },
    { name = "bg_net", area = "background", weight = 1, NETWORK },
    { name = "signature", descriptor = "signature" },
]
"""
# The background is random, so tuning moves most of its weight to the foreground hue.
SMALL_RECIPE = """\
size = 64
detectors = ["mb"]
blocks = [
    { name = "fg_h", descriptor = "hue", area = "foreground", bins = 12, concepts = true },
    { name = "bg_s", descriptor = "saturation", area = "background", bins = 8, weight = 9 },
    { name = "gamma", descriptor = "gamma", grid = 2, weight = 9 },
]
"""
JOB_FILE = """\
run_report = "results/job/run.json"
index = { source = "photos", to = "indexes/standard" }
neighbors = { out = "results/job/neighbors/", k = 3 }
score = [{ model = "colors", out = "results/job/scores.parquet" }]
report = { out = "results/job/report.html" }
"""
OUTPUT_COMMANDS = [
    "neighbors indexes/standard -k 3 --out results/neighbors.parquet",
    "neighbors indexes/standard -k 3 --out results/neighbors.csv",
    "neighbors indexes/standard -k 3 --out results/neighbors.jsonl",
    "neighbors indexes/standard -k 3 --out results/neighbors/",
    "neighbors indexes/standard -k 3 --approximate --out results/approximate.parquet",
    "neighbors indexes/like -k 3 --against indexes/sfmf --out results/against.csv",
    "duplicates indexes/standard --out results/duplicates.csv",
    "score indexes/standard --model colors --out results/scores.csv",
    "score indexes/standard --model colors --out results/scores/",
    "score indexes/standard --model colors --top 4 --out results/scores.run",
    "export indexes/sfmf --out results/export.parquet",
    "search indexes/standard query.jpg -k 2 --html results/search.html",
    "evaluate retrieval indexes/standard --labels-from-folders -k 2 --html results/retrieval.html",
    "report indexes/sacm --out results/report.html",
    "saliency samples --out results/saliency",
    "shots videos/detected.mp4 --keyframes results/keyframes",
    "run job.toml",
]


def write_inputs():
    """Write the images, videos, tables and recipes into the working directory."""
    photos = make_class_files(10)
    photos["red/copy.jpg"] = photos["red/000.jpg"]
    write_files(Path("photos"), photos | {"empty.jpg": b"", "notes.txt": b"Not an image.\n"})

    weights = safetensors.numpy.save(make_state_dict())
    weights_hash = hashlib.sha256(weights).hexdigest()
    network_settings = f'descriptor = "network", model = "network", sha256 = "{weights_hash}"'
    binary_files = {
        "query.jpg": make_jpeg(7, (200, 40, 30)),
        "samples/first.jpg": make_jpeg(1),
        "samples/nested/second.jpg": make_jpeg(2),
        "network/model.safetensors": weights,
    }
    for seed, name in enumerate(["detected", "listed-beside", "listed-in-directory"]):
        shot_images = [make_ellipse_image(seed), make_ellipse_image(seed + 10)]
        binary_files[f"videos/{name}.mp4"] = make_slideshow_video(shot_images, 12, (96, 64))
    text_files = {
        "videos/listed-beside.shots.csv": "first_frame,last_frame,name\n0,7,intro\n12,23,outro\n",
        "shot-lists/listed-in-directory.csv": "start,end\n0,0.4\n0.4,0.96\n",
        "files.csv": "id,path\n" + "".join(f"sku{i},photos/blue/00{i}.jpg\n" for i in range(5)),
        "recipes/standard.toml": STANDARD_RECIPE,
        "recipes/hybrid.toml": HYBRID_RECIPE.replace("NETWORK", network_settings),
        "recipes/small.toml": SMALL_RECIPE,
        "job.toml": JOB_FILE,
    }
    write_files(Path(), binary_files | {name: text.encode() for name, text in text_files.items()})

    # A test copies a file to `added/`, and an index with attached vectors needs a vector for it.
    ids = [*photos, *(f"added/{name}" for name in photos)]
    vectors = np.random.default_rng(0).normal(size=(len(photos), 6)).tolist()
    pq.write_table(pa.table({"id": ids, "embedding": vectors + vectors}), "vectors.parquet")
    reset_modification_times(Path())


def write_indexes():
    """Write one index for each recipe and each stored feature into `indexes/`."""
    foveal.index(
        "photos", "indexes/standard", recipe="recipes/standard.toml", exclude=["00[3-9].jpg"]
    )
    foveal.open("indexes/standard").train("colors")

    foveal.index("photos", "indexes/hybrid", recipe="recipes/hybrid.toml", include=["00[01].jpg"])
    foveal.open("indexes/hybrid").train("colors", kernel="linear")

    foveal.index("videos", "indexes/sacm", recipe="sacm", shots="shot-lists", max_pixels=1_000_000)

    foveal.index("photos", "indexes/sfmf", recipe="sfmf", include=["00[0-2].jpg"])
    for kernel in "poly", "linear", "rbf", "chi2":
        foveal.open("indexes/sfmf").train(kernel, kernel=kernel)

    foveal.index("photos", "indexes/like", like="indexes/sfmf", include=["00[34].jpg"])

    foveal.index("files.csv", "indexes/file-list", recipe="recipes/small.toml")

    foveal.index("photos", "indexes/tuned", recipe="recipes/small.toml")
    assert foveal.open("indexes/tuned").tune()["stored"]

    foveal.index("photos", "indexes/attached", recipe="recipes/small.toml", include=["00[01].jpg"])
    attached_index = foveal.open("indexes/attached")
    attached_index.attach("embedding", "vectors.parquet", weight=3)
    attached_index.set_weights({"bg_s": 0.5})
    attached_index.train("colors", kernel="rbf")

    # The rebuild leaves unreferenced objects for `gc` to mark. The last two runs add a second rows
    # file, for compaction, and a deletion.
    foveal.index("photos", "indexes/marked", recipe="recipes/small.toml", include=["00[01].jpg"])
    foveal.index("photos", "indexes/marked", rebuild=True)
    assert foveal.open("indexes/marked").gc(keep_days=0, grace_hours=0).marked > 0
    foveal.index("photos", "indexes/marked", include=["00[0-2].jpg"])
    foveal.index("photos", "indexes/marked", exclude=["green/001.jpg"])


def write_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data) + "\n")


def write_fixture(output_directory):
    ORIGINAL_DIRECTORY.mkdir()
    try:
        with contextlib.chdir(ORIGINAL_DIRECTORY):
            write_inputs()
            write_indexes()
            run_commands(OUTPUT_COMMANDS, ORIGINAL_DIRECTORY)
            answers_by_index = {
                index_directory.name: compute_answers(index_directory, "query.jpg")
                for index_directory in Path("indexes").iterdir()
            }
        # This raises if the fixture exists, before anything in it is overwritten.
        shutil.copytree(ORIGINAL_DIRECTORY, output_directory / "collection")
    finally:
        shutil.rmtree(ORIGINAL_DIRECTORY)
    for index_name, answers in answers_by_index.items():
        write_json(output_directory / "answers" / f"{index_name}.json", answers)
    write_json(output_directory / "output_commands.json", OUTPUT_COMMANDS)


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]))

"""The precision of an incrementally grown index, compared with a new index of the same files."""

import shutil

import numpy as np

import foveal

# Each row is (name, initial datasets, initial image count, added dataset, added image count).
SCENARIOS = [
    ("scenes and objects + Corel", ("scene8", "caltech101"), 1900, "corel50", 5000),
    ("objects + scenes", ("caltech101",), 3000, "scene8", 1500),
    ("Corel + more Corel", ("corel50",), 2500, "corel50", 2500),
]
INCREMENTAL_RUN_COUNT = 5


def run_benchmark(data_directory, scratch_directory):
    for name, initial_datasets, initial_count, added_dataset, added_count in SCENARIOS:
        directory = scratch_directory / "vocabulary-drift"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        generator = np.random.default_rng(0)
        files = list(
            generator.permutation(list_images(data_directory, *initial_datasets))[:initial_count]
        )
        # Images are added class by class, because real additions usually share a subject.
        added_files = sorted(set(list_images(data_directory, added_dataset)) - set(files))[
            :added_count
        ]
        index_files(data_directory, files, directory, "grown")
        extracted_count, refit_count = len(files), 0
        for batch_files in np.array_split(added_files, INCREMENTAL_RUN_COUNT):
            files += list(batch_files)
            report = index_files(data_directory, files, directory, "grown")
            extracted_count += report.added + report.changed
            refit_count += report.refit is not None
        index_files(data_directory, files, directory, "fresh")
        yield {
            "scenario": name,
            "images": len(files),
            "refits": refit_count,
            "extractions per image": extracted_count / len(files),
            "grown P@12": f"{measure_precision(directory / 'grown'):.1%}",
            "fresh P@12": f"{measure_precision(directory / 'fresh'):.1%}",
        }


def list_images(data_directory, *data_sets):
    return [
        path
        for data_set in data_sets
        for path in sorted((data_directory / data_set).glob("*/*.jpg"))
    ]


def index_files(data_directory, files, directory, index_name):
    rows = "".join(f"{path.relative_to(data_directory)},{path}\n" for path in files)
    (directory / "files.csv").write_text("id,path\n" + rows)
    return foveal.index(directory / "files.csv", directory / index_name)


def measure_precision(index_root):
    return foveal.evaluate.retrieval(foveal.open(index_root))["with_query"]["precision@12"]

"""Plans an indexing run over millions of files, 1% of which have changed.

Usage: `python -m tests.benchmarks.planning DIRECTORY FILE_COUNT`. The index and the plan are
real; only the listing of the source is simulated.
"""

import sys
from unittest.mock import patch

import numpy as np
import pyarrow as pa

import foveal
from foveal.io.filesystems.base import FileInfo
from foveal.io.location import Location
from foveal.recipes.recipe import Recipe
from foveal.sources.directory import DirectorySource
from foveal.sources.source import FileBatch
from foveal.storage import rows
from foveal.storage.manifest import Manifest
from foveal.storage.row_files import MAX_ROWS_PER_FILE, write_rows_file
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import Transaction

LISTING_BATCH_SIZE = 4000
#: One file in this many is listed with a new stamp.
CHANGE_INTERVAL = 100


def format_file_name(file_number):
    directory = f"archive/{file_number // 100_000:04d}/{file_number // 1000 % 100:02d}"
    return f"{directory}/IMG_{file_number:010d}_original.jpg"


def make_file_info(file_number):
    stamp = file_number + 1 if file_number % CHANGE_INTERVAL == 0 else file_number
    return FileInfo(format_file_name(file_number), size=file_number, stamp=stamp)


def write_index(index_root, source, file_count):
    """Write an index of `file_count` items, in which a file's size and stamp equal its ordinal."""
    recipe = Recipe(name="small", blocks=[{"name": "gamma", "descriptor": "gamma", "grid": 1}])
    empty_snapshot = Snapshot(
        index_root, Manifest(source=DirectorySource(url=source.url), recipe=recipe)
    )
    empty_snapshot.repository.initialize()
    row_files = []
    for start in range(0, file_count, MAX_ROWS_PER_FILE):
        file_numbers = np.arange(start, min(start + MAX_ROWS_PER_FILE, file_count))
        names = list(map(format_file_name, file_numbers.tolist()))
        columns = dict.fromkeys(rows.METADATA_SCHEMA.names, pa.nulls(len(names)))
        columns |= {"id": names, "file": names, "size": file_numbers, "stamp": file_numbers}
        columns["gamma"] = rows.convert_to_column(np.zeros((len(names), 1), np.float32))
        row_files.append(write_rows_file(index_root, recipe, [pa.table(columns)]))
    Transaction(
        empty_snapshot, "index", lambda manifest: manifest.replace(row_files=tuple(row_files))
    ).commit()


def main(directory, file_count):
    def list_simulated_batches(*_):
        for start in range(0, file_count, LISTING_BATCH_SIZE):
            file_numbers = range(start, min(start + LISTING_BATCH_SIZE, file_count))
            yield FileBatch(list(map(make_file_info, file_numbers)))

    source, index_root = directory / "source", directory / "index"
    (source / "placeholder").write_bytes(b"")  # The source directory must exist.
    write_index(index_root, source, file_count)
    with patch.object(DirectorySource, "list_batches", list_simulated_batches):
        report = foveal.index(source.path, index_root.path, dry_run=True)
    print(f"{report.changed:,} changed, {report.unchanged:,} unchanged")


if __name__ == "__main__":
    main(Location.from_string(sys.argv[1]), int(sys.argv[2]))

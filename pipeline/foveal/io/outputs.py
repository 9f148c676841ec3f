"""The destination of a result table: one file, or a directory of Parquet parts."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from foveal.errors import InvalidInputError, SafetyCheckError, TransientError
from foveal.io.filesystems.base import MAX_CONCURRENT_REQUESTS, TEMPORARY_PREFIX
from foveal.io.location import Location, PathLike
from foveal.io.overwrite_policy import (
    ProtectedLocations,
    is_result_header,
    read_parquet_columns,
    validate_output_file,
)
from foveal.io.table_writer import TABLE_EXTENSIONS, write_table
from foveal.io.trec import TREC_EXTENSIONS

_SUCCESS_MARKER = "_SUCCESS"
_PART_NAME = re.compile(r"part-(?P<run_id>[0-9a-f]{12})-\d+\.parquet")
_TEMPORARY_NAME = re.compile(re.escape(TEMPORARY_PREFIX) + r"([0-9a-f]{32}|[0-9a-f]{12}-\d+)")


@dataclass(frozen=True)
class Output:
    """Where `command` writes its result.

    The parts of a directory are written under hidden names and renamed at the end, so that an
    interrupted run leaves the earlier result unchanged. `_SUCCESS` exists only while the visible
    parts are exactly those that it lists.
    """

    location: Location
    command: str
    #: For a directory, the identifier in the names of this run's parts. None for a file.
    run_id: str | None = None

    @classmethod
    def from_argument(
        cls, out: PathLike, location: Location, command: str, protected: ProtectedLocations
    ) -> "Output":
        """Validate the user's argument `out`, which resolves to `location`, before any work."""
        if os.fspath(out).endswith("/"):
            protected.validate_output(location)
            output = cls(location, command, uuid.uuid4().hex[:12])
            output._validate_directory(location.list_names())
            return output
        extensions = TABLE_EXTENSIONS + TREC_EXTENSIONS if command == "score" else TABLE_EXTENSIONS
        if location.extension not in extensions:
            raise InvalidInputError(
                f"cannot infer the format of `out=` from {location.name!r}; end it in "
                f"{', '.join(extensions)}, or in / for a directory of Parquet parts"
            )
        validate_output_file(location, command, protected)
        return cls(location, command)

    @property
    def is_directory(self) -> bool:
        return self.run_id is not None

    def write_tables(self, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
        """Write the whole result from this process, and return its row count."""
        if self.is_directory:
            row_counts = [self.write_part(i, schema, table) for i, table in enumerate(tables)]
            return self.publish_parts(row_counts, schema)
        return _write_file(self.location, self.location.extension, tables, schema)

    def write_part(self, part_number: int, schema: pa.Schema, table: pa.Table) -> int:
        """Write one hidden part of a directory, and return its row count."""
        # The metadata may contain a vocabulary, so only the first part has it.
        schema = schema.remove_metadata() if part_number else schema
        file = self.location / f"{TEMPORARY_PREFIX}{self.run_id}-{part_number:05d}"
        return _write_file(file, ".parquet", [table], schema)

    def publish_parts(self, row_counts: list[int], schema: pa.Schema) -> int:
        """Replace the earlier result with the hidden parts, and return the total row count."""
        row_counts = row_counts or [self.write_part(0, schema, schema.empty_table())]
        suffixes = [f"{self.run_id}-{number:05d}" for number in range(len(row_counts))]
        part_names = {TEMPORARY_PREFIX + suffix: f"part-{suffix}.parquet" for suffix in suffixes}
        directory, marker = self.location, self.location / _SUCCESS_MARKER
        conflict_error = TransientError(
            f"parts are missing from {directory}: another run is writing there, or the workers "
            "do not share that directory"
        )
        names = directory.list_names()
        self._validate_directory(names)
        if part_names.keys() - names:
            raise conflict_error
        obsolete_files = [
            directory / name
            for name in names - part_names.keys()
            if _PART_NAME.fullmatch(name) or _TEMPORARY_NAME.fullmatch(name)
        ]
        hidden_files = [directory / name for name in part_names]
        visible_files = [directory / name for name in part_names.values()]
        # The old parts are deleted first, so that no reader of the directory sees a row twice.
        marker.delete()
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as thread_pool:
            list(thread_pool.map(Location.delete, obsolete_files))
            list(thread_pool.map(Location.move_to, hidden_files, visible_files))
        contents = {"parts": list(part_names.values()), "rows": sum(row_counts)}
        marker.write_bytes(json.dumps(contents).encode())
        if set(filter(_PART_NAME.fullmatch, directory.list_names())) != set(part_names.values()):
            marker.delete()
            raise conflict_error
        return sum(row_counts)

    def _validate_directory(self, names: list[str]) -> None:
        """Raise unless `names` are hidden files and the parts of this command's earlier result."""
        if self.location.is_local and self.location.is_file():
            raise InvalidInputError(f"{self.location} is a file; choose another output directory")
        # The parts of one run have the same columns, so only one part per run is read.
        visible_names = (name for name in names if not name.startswith((".", "_")))
        name_by_run = {_PART_NAME.sub(r"\g<run_id>", name): name for name in visible_names}
        for name in name_by_run.values():
            is_part = _PART_NAME.fullmatch(name)
            columns = read_parquet_columns(self.location / name) if is_part else []
            if not is_part or (columns and not is_result_header(columns, self.command)):
                raise SafetyCheckError(
                    f"{self.location} contains {name}, which `{self.command}` did not write; "
                    "choose a new or empty output directory"
                )


def _write_file(
    location: Location, extension: str, tables: Iterable[pa.Table], schema: pa.Schema
) -> int:
    row_counts = []

    def iterate_batches() -> Iterator[pa.RecordBatch]:
        for table in tables:
            row_counts.append(len(table))
            yield from table.cast(schema).to_batches()

    with location.open_writer() as file:
        write_table(iterate_batches(), schema, file, extension)
    return sum(row_counts)

"""The policy that determines which existing files an output may replace.

An output file that the user names replaces an existing file, unless that file is an input or is
part of an index. An output directory may contain only an earlier result of the same command.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from foveal.errors import AccessDeniedError, InvalidInputError, NotFoundError, SafetyCheckError
from foveal.io import names
from foveal.io.location import Location
from foveal.io.prefetch import open_stream

# The columns of each command's result, joined by commas, as regular expressions.
_COLUMNS_BY_COMMAND = {
    "neighbors": "query_id,neighbor_id,rank,distance(,approximate)?",
    "duplicates": "group,id,keep",
    "score": "id,concept,score,probability",
    # The last columns are the blocks. With a label column added, an export is a label table.
    "export": "id,uri,file,size,stamp,kind,(?!.*,(?i:label|concept|class|category)(,|$)).*",
}
# A label table, file list, shot list or vector table has at least one of these columns.
_INPUT_COLUMN = re.compile(r"(?i)id|path|file(.?name)?|image|ur[il]|first.frame|start(\b|_).*")
# The first line of a TREC run file, and of a qrels file.
_RUN_LINE = re.compile(r"\S+ Q0 \S+ \d+ \S+ foveal")
_QRELS_LINE = re.compile(r"\s*\S+\s+Q?0\s+\S+(\s+-?\d+){1,2}\s*")
_RUN_REPORT_START = re.compile(r'\{\s*"status":')
_INDEX_ENTRY = re.compile(
    r"/(foveal\.json$"
    r"|(manifests|rows|maps|deletions|failures|vocabularies|models|pending|garbage|damage)(?=/|$))"
)
_MAX_HEADER_BYTES = 1 << 16
_MAX_HEADER_LINES = 50


@dataclass(frozen=True)
class ProtectedLocations:
    """The indexes and input files of a command, which none of its outputs may replace."""

    indexes: tuple[Location, ...] = ()
    inputs: tuple[Location, ...] = ()

    def merge(self, other: "ProtectedLocations") -> "ProtectedLocations":
        return ProtectedLocations(self.indexes + other.indexes, self.inputs + other.inputs)

    def validate_output(self, output: Location) -> None:
        """Raise if `output` is protected, or is a local path that cannot be written."""
        if output.is_http:
            raise InvalidInputError(f"cannot write {output}: HTTP is read-only; choose a path")
        for root in (*self.indexes, *_find_enclosing_indexes(output)):
            relative_name = root.get_relative_name(output)
            if relative_name == "" or (relative_name and _INDEX_ENTRY.match(f"/{relative_name}")):
                raise SafetyCheckError(
                    f"{output} is part of the index {root}; choose another output"
                )
        if any(map(output.is_same_file, self.inputs)):
            raise SafetyCheckError(f"{output} is an input; choose another output")
        directory = output if output.is_local and output.is_directory() else output.parent
        if directory.is_local:
            while not os.path.lexists(directory.path):
                directory = directory.parent
            if not (directory.is_directory() and os.access(directory.path, os.W_OK)):
                raise InvalidInputError(f"cannot write in {directory}; choose another output")
        elif directory.is_s3:
            with suppress(AccessDeniedError):  # Credentials may permit writing but not listing.
                output.is_directory()  # This raises if the bucket does not exist.


def validate_output_file(file: Location, command: str, protected: ProtectedLocations) -> None:
    """Raise unless `command` may write `file`.

    An existing table that some command could read, such as labels, counts as an input.
    """
    protected.validate_output(file)
    if file.is_local and file.is_directory():
        raise InvalidInputError(f"{file} is a directory; name a file, or end it in / for parts")
    if re.search(names.MEDIA_PATTERN + r"|\.toml$", file.name):
        raise SafetyCheckError(f"{file} has the extension of an input; choose another output")
    if file.extension not in (".html", ".htm") and _is_input_table(file, command):
        raise SafetyCheckError(
            f"{file} is a table that `{command}` did not write, such as labels or a file list; "
            "choose another output, or delete the file first"
        )


def is_result_header(columns: list[str], command: str) -> bool:
    """Return whether `columns` are those of the result of `command`."""
    return bool(re.fullmatch(_COLUMNS_BY_COMMAND.get(command, "(?!)"), ",".join(columns)))


def read_parquet_columns(file: Location) -> list[str]:
    """Return the column names of a Parquet file; none if it is missing or unreadable."""
    read_errors = NotFoundError, AccessDeniedError, pa.ArrowException, OSError
    with suppress(*read_errors), open_stream(file) as stream:
        return pq.read_schema(stream).names
    return []


def _find_enclosing_indexes(output: Location) -> Iterator[Location]:
    """Yield each index, also one that the command does not use, that may contain `output`."""
    url = output.resolve_links().url
    for match in _INDEX_ENTRY.finditer(url):
        root = Location(url[: match.start()] or "/", output.options_json)
        with suppress(AccessDeniedError):
            if (root / "foveal.json").is_file() and (root / "manifests").is_directory():
                yield root


def _is_input_table(file: Location, command: str) -> bool:
    """Return whether `file` is a table that a command could read, and not `command`'s result."""
    if not (file.is_file() and file.stat().size):
        return False
    data = file.read_bytes(0, _MAX_HEADER_BYTES)
    # Without its NUL and non-ASCII bytes, a header is identical in every common encoding.
    text = data.replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    lines = text.splitlines()[:_MAX_HEADER_LINES] or [""]
    if _RUN_LINE.fullmatch(lines[0]) or (command == "run" and _RUN_REPORT_START.match(text)):
        return False
    if data.startswith(b"PAR1"):
        rows = [read_parquet_columns(file)]
    elif text.startswith("{"):
        rows = [re.findall(r'"([\w -]+)"\s*:', line) for line in lines]
    else:
        rows = [[cell.strip("\"'# ") for cell in re.split(r"[,;\t|]", line)] for line in lines]
    has_input_column = any(map(_INPUT_COLUMN.fullmatch, chain.from_iterable(rows)))
    is_input = has_input_column or _QRELS_LINE.fullmatch(lines[0]) is not None
    return is_input and not is_result_header(rows[0], command)

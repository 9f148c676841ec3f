"""A parser for file lists, which name the files of a source by path or URL."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError
from foveal.io import delimited_text, table_reader
from foveal.io.delimited_text import ColumnSpec, decode_lines, make_line_error

# The ids are read as `user_id`, because `read_table` does not trim the spaces of a column `id`.
_HEADINGS = {"location": ("path", "uri", "url", "file"), "user_id": ("id",)}
_COLUMNS = ColumnSpec(["location"], ["user_id"], _HEADINGS)
_TABLE_EXTENSIONS = (".csv", ".tsv", *table_reader.JSON_LINES_EXTENSIONS)


def read_file_list(data: bytes, file_name: str) -> pa.Table:
    """Parse a file list.

    Parameters
    ----------
    data : bytes
        The content of the list: either text with one path or URL per line, or a table with a
        column `path`, `uri`, `url` or `file` and an optional column `id`.
    file_name : str
        The name of the list. Its extension selects the format, and error messages include it.

    Returns
    -------
    pyarrow.Table
        One row per distinct id, in the order of the list. `location` is the path or URL as written,
        `id` is the given id or else the location, and `line` is the one-based line number.
    """
    if _is_table(data, file_name):
        table = table_reader.read_table(data, file_name, _COLUMNS)
    elif b"\0" in data:
        raise InvalidInputError(f"{file_name} has NUL bytes; save it as UTF-8, one path per line")
    else:
        locations = enumerate(map(_parse_location, decode_lines(data, file_name)), 1)
        rows = ((location, line_number) for line_number, location in locations if location)
        table = table_reader.build_string_table(["location"], rows)
    # An empty list is far more often a failed export than a request to empty the index.
    if table.num_rows == 0:
        raise InvalidInputError(f"{file_name} lists no files; add at least one path or URL")
    ids = table["location"]
    if "user_id" in table.column_names:
        blank_index = pc.index(table["location"], "").as_py()
        if blank_index >= 0:
            problem = "the row has an id but no path or URL; add one or delete the row"
            raise make_line_error(file_name, table["line"][blank_index], problem)
        ids = table["user_id"]
        if pc.index(ids, "").as_py() >= 0:
            ids = pc.if_else(pc.equal(ids, ""), table["location"], ids)
    entries = pa.table({"id": ids, "location": table["location"], "line": table["line"]})
    return _drop_repeated_ids(entries, file_name)


def _is_table(data: bytes, file_name: str) -> bool:
    """Return whether the list has the extension of a table or starts with a header."""
    if file_name.lower().endswith(_TABLE_EXTENSIONS) or table_reader.is_parquet(data, file_name):
        return True
    first_line = next((line for line in decode_lines(data, file_name) if line.strip()), "")
    cells = re.split(f"[{delimited_text.DELIMITERS}]", first_line)
    return any(delimited_text.normalize_heading(cell) in _HEADINGS["location"] for cell in cells)


def _parse_location(line: str) -> str:
    location = line.strip()
    # "Copy as path" in Windows puts quotes around the path.
    return location[1:-1] if location[:1] == location[-1:] == '"' else location


def _drop_repeated_ids(entries: pa.Table, file_name: str) -> pa.Table:
    """Keep the first of the `entries` with each id, and reject an id that has two locations."""
    # Ranks use a few bytes per entry, whereas a hash table would copy every string.
    ranks = pc.rank(entries["id"], tiebreaker="dense").to_numpy().view(np.int64)
    keep_mask = (np.bincount(ranks) == 1)[ranks]
    if keep_mask.all():
        return entries
    repeated_indices = np.flatnonzero(~keep_mask)
    _, first_indices, groups = np.unique(ranks[~keep_mask], return_index=True, return_inverse=True)
    repeats = entries.take(repeated_indices)
    first_locations = repeats["location"].take(first_indices[groups])
    conflict_index = pc.index(pc.not_equal(repeats["location"], first_locations), True).as_py()
    if conflict_index >= 0:
        conflicting_rows = repeats.take([first_indices[groups[conflict_index]], conflict_index])
        first, second = conflicting_rows.to_pylist()
        raise InvalidInputError(
            f"{file_name}, lines {first['line']} and {second['line']}: the id {first['id']!r} is "
            f"given to both {first['location']!r} and {second['location']!r}; use distinct ids"
        )
    keep_mask[repeated_indices[first_indices]] = True
    return entries.filter(keep_mask)

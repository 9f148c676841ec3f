"""A parser for CSV and similar text files, as spreadsheets and text editors save them.

The parser uses the standard `csv` module because `pyarrow.csv` reports no line numbers, accepts
unbalanced quotation marks, and cannot skip the spaces before a quoted cell.
"""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError

DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 50
# A table with one column is parsed with this delimiter, so that a comma is part of the value.
_UNUSED_DELIMITER = "\x1f"
_MIN_MISSPELLING_SIMILARITY = 0.82

# A spreadsheet treats a cell that starts with an apostrophe as text. A formula that already follows
# apostrophes gets one more, so that a reader can always remove exactly one.
_FORMULA_PREFIX = r"('*[=+\-@\t\r])"


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each of `cells` that a spreadsheet would evaluate as a formula."""
    return pc.replace_substring_regex(cells, f"^{_FORMULA_PREFIX}", r"'\1", max_replacements=1)


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Remove from `cells` the apostrophes that `escape_formulas` added."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'{_FORMULA_PREFIX}", r"\1", max_replacements=1)


def decode_lines(data: bytes, file_name: str) -> Iterator[str]:
    """Yield the lines of the UTF-8 text `data` with their endings. Errors name `file_name`."""
    try:
        yield from io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
    except UnicodeDecodeError as error:
        # `error.start` is relative to the chunk that was being decoded, which is `error.object`.
        line_number = len(data[: data.find(error.object) + error.start + 1].splitlines())
        problem = 'the text is not UTF-8; save the file as UTF-8 ("CSV UTF-8" in Excel)'
        raise make_line_error(file_name, line_number, problem) from None


def make_line_error(file_name: str, line_number: int | str, problem: str) -> InvalidInputError:
    """Return the error for a `problem` at the one-based `line_number` of `file_name`."""
    return InvalidInputError(f"{file_name}, line {line_number}: {problem}")


def normalize_heading(heading: str) -> str:
    """Return `heading` in lowercase, without outer quotes, and with underscores between words."""
    return "_".join(heading.strip("\ufeff#\"' \t").lower().replace("-", " ").split())


class ColumnSpec(NamedTuple):
    """The columns to read from a table.

    Attributes
    ----------
    required, optional : sequence of str
        The names that the columns have in the result.
    headings : mapping of str to sequence of str
        The normalized headings that a column may have in the file, in order of preference. A
        column that is not listed has its name as its only heading.
    """

    required: Sequence[str]
    optional: Sequence[str]
    headings: Mapping[str, Sequence[str]]

    def get_headings(self, column: str) -> Sequence[str]:
        """Return the accepted headings of `column`, in order of preference."""
        return self.headings.get(column, (column,))

    def find_indices(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index in `header` of each required or optional column that it contains."""
        normalized = [normalize_heading(cell) for cell in header]
        column_indices = {}
        for column in (*self.required, *self.optional):
            if matches := [name for name in self.get_headings(column) if name in normalized]:
                column_indices[column] = normalized.index(matches[0])
        return column_indices

    def parse_header(self, header: Sequence[str], context: str) -> dict[str, int]:
        """Return `find_indices(header)`, but reject a missing, misspelled or repeated column.

        Error messages start with `context`, which names the file and the line.
        """
        column_indices = self.find_indices(header)
        normalized = [normalize_heading(cell) for cell in header]
        for column in self.required:
            if column not in column_indices:
                expected = " or ".join(map(repr, self.get_headings(column)))
                actual = ", ".join(repr(cell[:40]) for cell in header[:8]) or "no columns"
                raise InvalidInputError(
                    f"{context}: no column is named {expected}; the header has {actual}; "
                    "add or rename a column"
                )
        unused = [name for i, name in enumerate(normalized) if i not in column_indices.values()]
        for column in sorted(set(self.optional) - set(column_indices)):
            # Ignoring a misspelled `relevant` column would make every negative label positive.
            expected = self.get_headings(column)[0]
            if similar := get_close_matches(expected, unused, 1, _MIN_MISSPELLING_SIMILARITY):
                raise InvalidInputError(
                    f"{context}: unknown column {similar[0]!r}; did you mean {expected!r}?"
                )
        for name in (normalized[i] for i in column_indices.values()):
            if normalized.count(name) > 1:
                raise InvalidInputError(f"{context}: two columns are named {name!r}; rename one")
        return column_indices


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    last_line_number: int


def parse_delimited_text(
    data: bytes, file_name: str, spec: ColumnSpec
) -> tuple[list[str], Iterator[tuple]]:
    """Detect the header and the delimiter of a table, and parse its rows lazily.

    Parameters
    ----------
    data : bytes
        The content of the file, in UTF-8.
    file_name : str
        The name of the file, for error messages.
    spec : ColumnSpec
        The columns to read.

    Returns
    -------
    column_names : list of str
        The columns of `spec` that the file contains.
    rows : iterator of tuple
        For each row, its cells in those columns, followed by the number of its first line.
    """
    header = _detect_header(data, file_name, spec)
    column_indices = spec.parse_header(header.cells, f"{file_name}, line {header.last_line_number}")
    min_cell_count = max(column_indices[column] for column in spec.required) + 1
    column_count = max(i for i, cell in enumerate(header.cells) if cell.strip()) + 1
    headings = header.cells[:column_count]
    # Concatenated files repeat the header, with a byte order mark if Excel saved them.
    repeated_headers = (headings, [f"\ufeff{headings[0]}", *headings[1:]])
    select_cells = itemgetter(*column_indices.values(), -1)
    body_lines = islice(decode_lines(data, file_name), header.last_line_number, None)
    delimiter = header.delimiter if len(header.cells) > 1 else _UNUSED_DELIMITER
    reader = csv.reader(body_lines, delimiter=delimiter, skipinitialspace=True, strict=True)

    def iterate_rows() -> Iterator[tuple]:
        line_number = header.last_line_number + 1
        try:
            for cells in reader:
                if len(cells) != column_count:
                    context = f"{file_name}, line {line_number}"
                    cells = _resize_row(cells, column_count, min_cell_count, context)
                if cells not in repeated_headers:
                    yield select_cells([*cells, line_number])
                line_number = header.last_line_number + reader.line_num + 1
        except csv.Error as error:
            problem = f"a quotation mark is unbalanced or a cell is too long ({error}); fix the row"
            raise make_line_error(file_name, line_number, problem) from None

    return list(column_indices), iterate_rows()


def _detect_header(data: bytes, file_name: str, spec: ColumnSpec) -> _Header:
    """Return the first combination of line and delimiter that has the most columns of `spec`."""
    lines = list(islice(decode_lines(data, file_name), _MAX_HEADER_LINE_NUMBER))
    if not any(line.strip() for line in lines):
        raise InvalidInputError(f"{file_name} is empty; it needs a header and one row per entry")

    def score_header(header: _Header) -> tuple[int, int, bool]:
        columns = spec.find_indices(header.cells).keys()
        return len(columns & spec.required), len(columns), len(header.cells) > 1

    candidates = []
    for start in range(len(lines)):
        for delimiter in DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:
                cells = []
            candidates.append(_Header(cells, delimiter, start + reader.line_num))
    return max(candidates, key=score_header)


def _resize_row(
    cells: list[str], column_count: int, min_cell_count: int, context: str
) -> list[str]:
    """Pad or truncate `cells` to `column_count`, unless that would drop or misplace a value."""
    if any(cell.strip() for cell in cells[column_count:]):
        raise InvalidInputError(
            f"{context}: the row has {len(cells)} cells, but the header has {column_count}; "
            "put quotes around a value that contains the delimiter"
        )
    if len(cells) < min_cell_count and any(cell.strip() for cell in cells):
        raise InvalidInputError(
            f"{context}: the row that starts with {cells[0][:60]!r} has only {len(cells)} of "
            f"{column_count} cells; add the missing cells, with the same delimiter as the header"
        )
    return (cells + [""] * column_count)[:column_count]

"""Parsing and validation of label tables and TREC relevance judgments (qrels)."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError
from foveal.io.delimited_text import ColumnSpec, decode_lines, make_line_error
from foveal.io.table_reader import build_string_table, cast_to_string, read_table

_HEADINGS_BY_COLUMN = {
    "id": ("id", "path", "file", "filename", "file_name", "image", "uri", "url"),
    "label": ("label", "concept", "class", "category"),
    "relevant": ("relevant", "relevance"),
}
_COLUMN_SPEC = ColumnSpec(["id", "label"], ["relevant", "stratum"], _HEADINGS_BY_COLUMN)
_YES_WORDS = {"yes", "y", "true", "t", "x", "+", "positive"}
_YES_WORDS |= {"ja", "wahr", "oui", "vrai", "si", "sí"}
_NO_WORDS = {"no", "n", "false", "f", "negative", "nein", "non", "falsch", "faux"}
_QRELS_LINE_PATTERN = re.compile(rb"\s*\S+[ \t]+Q?0[ \t]+\S+([ \t]+-?\d+){1,2}[ \t]*([\r\n]|\Z)")


def read_labels(data: bytes, file_name: str) -> pa.Table:
    """Parse a label table or a TREC qrels file.

    Parameters
    ----------
    data : bytes
        The content of the file.
    file_name : str
        The name of the file. Qrels are recognized by the extension `.qrels` or by their first line.

    Returns
    -------
    pyarrow.Table
        The labels, in the form that `normalize_label_table` returns.
    """
    if file_name.lower().endswith(".qrels") or _QRELS_LINE_PATTERN.match(data):
        rows = _parse_qrels(data, file_name)
        table = build_string_table(["id", "label", "relevant", "stratum"], rows)
    else:
        table = read_table(data, file_name, _COLUMN_SPEC)
    return normalize_label_table(table, file_name)


def normalize_label_table(table: pa.Table, table_name: str) -> pa.Table:
    """Validate a label table and convert its columns to their standard types.

    Parameters
    ----------
    table : pyarrow.Table
        The columns `id` and `label`, and optionally `relevant`, `stratum` and `line`.
    table_name : str
        The name of the table, for error messages.

    Returns
    -------
    pyarrow.Table
        The rows that have a label. `id` and `label` are strings, and `line` is the line number or
        else the one-based row number. If `table` has them, `relevant` is Boolean (null means not
        judged) and `stratum` is int16.
    """
    for column in _COLUMN_SPEC.required:
        if column not in table.column_names:
            problem = f"no column is named {column!r}; rename one of {table.column_names}"
            raise InvalidInputError(f"{table_name}: {problem}")
    if "line" not in table.column_names:
        table = table.append_column("line", pa.arange(1, table.num_rows + 1))
    labels = _parse_column(table, "label", _parse_label, "string", table_name)
    table, labels = table.filter(labels.is_valid()), labels.drop_null()
    if table.num_rows == 0:
        raise InvalidInputError(f"{table_name} has no labels; add rows with an id and a label")
    columns = {"id": cast_to_string(table, "id", table_name).combine_chunks(), "label": labels}
    blank_index = pc.index(columns["id"], "").as_py()
    if blank_index >= 0:
        problem = "the row has a label but no id; add the id or delete the row"
        raise make_line_error(table_name, table["line"][blank_index], problem)
    if "relevant" in table.column_names:
        columns["relevant"] = _parse_column(table, "relevant", _parse_relevance, "bool", table_name)
    if "stratum" in table.column_names:
        columns["stratum"] = _parse_column(table, "stratum", _parse_stratum, "int16", table_name)
    return pa.table({**columns, "line": table["line"]})


def _parse_qrels(data: bytes, file_name: str) -> Iterator[tuple[str, str, str, str, int]]:
    """Yield the id, label, relevance, stratum and line number of each judgment."""
    expected_field_count = 0
    for line_number, line in enumerate(decode_lines(data, file_name), 1):
        fields = line.split()
        if not fields or line.startswith("#"):
            continue
        expected_field_count = expected_field_count or len(fields)
        if len(fields) != expected_field_count or len(fields) not in (4, 5):
            raise InvalidInputError(
                f"{file_name}, line {line_number}: the line has {len(fields)} fields; qrels need "
                "'topic 0 item judgment' on all lines, or 'topic 0 item stratum judgment' on all"
            )
        # In qrels, -1 means that the item is in the judgment pool but was not judged.
        relevance = "" if fields[-1] == "-1" else fields[-1]
        stratum = fields[3] if len(fields) == 5 else "1"
        yield fields[2], fields[0], relevance, stratum, line_number


def _parse_column(
    table: pa.Table, column: str, parse_cell: Callable[[str], object], dtype: str, table_name: str
) -> pa.Array:
    """Convert `column` to the Arrow type `dtype`, calling `parse_cell` once per distinct cell."""
    cells = cast_to_string(table, column, table_name).combine_chunks().dictionary_encode()
    values = []
    for code, cell in enumerate(cells.dictionary.tolist()):
        try:
            values.append(parse_cell(cell.strip("\0").strip()))
        except ValueError as error:
            line_number = table["line"][pc.index(cells.indices, code).as_py()]
            problem = f"{column} is {cell[:60]!r}; {error}"
            raise make_line_error(table_name, line_number, problem) from None
    return pa.array(values, dtype).take(cells.indices)


def _parse_label(cell: str) -> str | None:
    return unicodedata.normalize("NFC", cell) or None


def _parse_relevance(cell: str) -> bool | None:
    if not cell:
        return None
    if cell.lower() in _YES_WORDS | _NO_WORDS:
        return cell.lower() in _YES_WORDS
    with suppress(ValueError):
        grade = float(cell.replace(",", "."))
        if grade.is_integer():
            return grade > 0
    raise ValueError("write yes or no, or leave it empty if the item is not judged")


def _parse_stratum(cell: str) -> int:
    if not (cell.isdecimal() and 0 < int(cell) < 2**15):
        raise ValueError("write a whole number from 1 to 32767")
    return int(cell)

"""A reader for user-supplied tables in delimited text, JSON Lines or Parquet."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foveal.errors import InvalidInputError
from foveal.io import delimited_text
from foveal.io.delimited_text import ColumnSpec, make_line_error

JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
_ROW_BATCH_SIZE = 16_384
# These are the first bytes of zip (including .xlsx), OLE (.xls) and gzip files.
_ARCHIVE_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


def read_table(data: bytes, file_name: str, spec: ColumnSpec) -> pa.Table:
    """Read the columns of `spec` from a table, as strings.

    Parameters
    ----------
    data : bytes
        The content of a CSV, TSV, JSON Lines or Parquet file.
    file_name : str
        The name of the file. Its extension selects the format, and error messages include it.
    spec : ColumnSpec
        The required and optional columns, and their accepted headings.

    Returns
    -------
    pyarrow.Table
        The required columns, the optional columns that the file has, and `line`, the one-based
        line number (in Parquet, the row number). An empty cell is "", never null. Blank rows are
        omitted. In delimited text, the whitespace around each cell is removed. The column `id`
        loses only unquoted leading spaces, because other spaces may be part of a file name.
    """
    if data.startswith(_ARCHIVE_MAGIC_NUMBERS):
        raise InvalidInputError(f'{file_name} is a workbook or an archive; save it as "CSV UTF-8"')
    if is_parquet(data, file_name):
        table = _read_parquet(data, file_name, spec)
    elif file_name.lower().endswith(JSON_LINES_EXTENSIONS):
        table = _read_json_lines(data, file_name, spec)
    else:
        table = _read_delimited_text(data, file_name, spec)
    blank_mask = reduce(pc.and_, map(_is_blank, table.drop_columns("line").columns))
    return table.filter(pc.invert(blank_mask)) if pc.any(blank_mask).as_py() else table


def is_parquet(data: bytes, file_name: str) -> bool:
    """Return whether `file_name` has Parquet's extension or `data` has its magic number."""
    return file_name.lower().endswith(".parquet") or data[:4] == data[-4:] == b"PAR1"


def build_string_table(column_names: Sequence[str], rows: Iterable[Sequence]) -> pa.Table:
    """Build a table of the string columns `column_names` and the integer column `line`.

    Each of `rows` holds its cells, followed by its line number. The rows are converted in batches,
    which limits the number of Python objects in memory.
    """
    schema = pa.schema([*((name, pa.string()) for name in column_names), ("line", pa.int64())])
    remaining_rows = iter(rows)
    batches = []
    while batch := list(islice(remaining_rows, _ROW_BATCH_SIZE)):
        columns = [[row[i] for row in batch] for i in range(len(schema))]
        # Copying the batch frees the spare capacity of Arrow's builders, half of all the memory.
        batches.append(pa.concat_batches([pa.record_batch(columns, schema=schema)]))
    return pa.Table.from_batches(batches, schema)


def cast_to_string(table: pa.Table, column: str, table_name: str) -> pa.ChunkedArray:
    """Return `column` of `table` as strings, with "" for null. Errors name `table_name`."""
    try:
        return table[column].cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise InvalidInputError(
            f"{table_name}: column {column!r} has type {table[column].type}; convert it to text"
        ) from None


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells))


def _read_delimited_text(data: bytes, file_name: str, spec: ColumnSpec) -> pa.Table:
    column_names, rows = delimited_text.parse_delimited_text(data, file_name, spec)
    table = build_string_table(column_names, rows)
    for i, column in enumerate(column_names):
        cells = table[column] if column == "id" else pc.utf8_trim_whitespace(table[column])
        table = table.set_column(i, column, delimited_text.unescape_formulas(cells))
    return table


def _read_parquet(data: bytes, file_name: str, spec: ColumnSpec) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        headings = {column: header[i] for column, i in spec.parse_header(header, file_name).items()}
        table = file.read(list(headings.values()))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise InvalidInputError(f"{file_name} is not a readable Parquet file ({reason})") from None
    columns = {column: cast_to_string(table, headings[column], file_name) for column in headings}
    return pa.table({**columns, "line": pa.arange(1, table.num_rows + 1)})


def _read_json_lines(data: bytes, file_name: str, spec: ColumnSpec) -> pa.Table:
    column_names = [*spec.required, *spec.optional]
    # An object's keys are its header, and each distinct sequence of keys is parsed once.
    indices_by_header: dict[tuple[str, ...], dict[str, int]] = {}

    def iterate_rows() -> Iterator[list]:
        for line_number, record in _parse_json_objects(data, file_name):
            context = f"{file_name}, line {line_number}"
            header, values = tuple(record), list(record.values())
            if header not in indices_by_header:
                indices_by_header[header] = spec.parse_header(header, context)
            indices = indices_by_header[header]
            cells = (values[indices[name]] if name in indices else None for name in column_names)
            yield [*(_format_json_scalar(cell, context) for cell in cells), line_number]

    try:
        table = build_string_table(column_names, iterate_rows())
    except UnicodeEncodeError as error:
        raise InvalidInputError(f"{file_name}: {error.object!r} is not valid Unicode") from None
    present_names = set(spec.required).union(*indices_by_header.values())
    return table.drop_columns([name for name in column_names if name not in present_names])


def _parse_json_objects(data: bytes, file_name: str) -> Iterator[tuple[int, dict]]:
    """Yield the line number and the JSON object of each line that is not blank."""
    # Numbers remain strings, because the labels 1.10 and 1.1 are different.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    for line_number, line in enumerate(delimited_text.decode_lines(data, file_name), 1):
        if line.isspace():
            continue
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            problem = f"expected one JSON object per line, got {line.strip()[:60]!r}"
            raise make_line_error(file_name, line_number, problem)
        yield line_number, record


def _format_json_scalar(value: object, context: str) -> str:
    if isinstance(value, list | dict):
        problem = f"{str(value)[:60]} is not a single value; write one line for each value"
        raise InvalidInputError(f"{context}: {problem}")
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)

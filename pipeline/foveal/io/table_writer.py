"""Writers for Parquet, CSV and JSON Lines that stream batches and format whole columns."""

import json
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from foveal.errors import make_unknown_name_error
from foveal.io.delimited_text import escape_formulas

_ROW_GROUP_BYTES = 32 * 2**20
_TEXT_BATCH_BYTES = 4 * 2**20


def write_table(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: BinaryIO, extension: str
) -> None:
    """Write a stream of record batches as one table.

    Parameters
    ----------
    batches : iterable of pyarrow.RecordBatch
        The rows, in batches of any size.
    schema : pyarrow.Schema
        The schema of every batch.
    file : binary file
        The destination, which is left open.
    extension : str
        One of `TABLE_EXTENSIONS`, in lowercase or uppercase. It selects the format.
    """
    if extension.lower() not in _WRITERS:
        raise make_unknown_name_error("table extension", extension, TABLE_EXTENSIONS)
    _WRITERS[extension.lower()](batches, schema, file)


def open_parquet_writer(
    file: BinaryIO, schema: pa.Schema, dictionary_columns: list[str], page_checksums: bool = False
) -> pq.ParquetWriter:
    """Open a Parquet writer that uses Zstandard for all but floating-point and nested columns.

    Floats, including those of feature vectors, barely compress. Compressing them takes longer than
    writing them, and decompressing them would slow down every job that reads an index.

    Parameters
    ----------
    file : binary file
        The destination. Closing the writer leaves it open.
    schema : pyarrow.Schema
        The schema of the table. Statistics are written for the columns that are not nested.
    dictionary_columns : list of str
        The columns to store with dictionary encoding.
    page_checksums : bool
        Whether to store a CRC-32 checksum with each page.
    """
    flat_fields = [field for field in schema if not pa.types.is_nested(field.type)]
    codecs = {field.name: "zstd" for field in flat_fields if not pa.types.is_floating(field.type)}
    return pq.ParquetWriter(
        file,
        schema,
        compression=codecs,
        use_dictionary=dictionary_columns,
        write_statistics=[field.name for field in flat_fields],
        write_page_checksum=page_checksums,
    )


def _write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: BinaryIO) -> None:
    text_columns = [field.name for field in schema if _is_text(field.type)]
    with open_parquet_writer(file, schema, dictionary_columns=text_columns) as writer:
        for table in _rebatch_rows(batches, schema, _ROW_GROUP_BYTES):
            writer.write_table(table)


def _write_csv(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: BinaryIO) -> None:
    file.write(_format_csv(schema.empty_table(), include_header=True))
    for table in _rebatch_rows(batches, schema, _TEXT_BATCH_BYTES):
        file.write(_format_csv(table, include_header=False))


def _write_json_lines(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: BinaryIO) -> None:
    for table in _rebatch_rows(batches, schema, _TEXT_BATCH_BYTES):
        lines = _concatenate_strings(_format_json(table.to_struct_array().combine_chunks()), "\n")
        single_list = pa.ListArray.from_arrays([0, len(lines)], lines)
        file.write(pc.binary_join(single_list, "")[0].as_buffer())


_WRITERS = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines}
TABLE_EXTENSIONS = tuple(_WRITERS)


def _rebatch_rows(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, target_bytes: int
) -> Iterator[pa.Table]:
    """Split and merge `batches` into tables of about `target_bytes` each."""
    buffered_batches, buffered_bytes = [], 0
    for batch in batches:
        max_row_count = max(1, batch.num_rows * target_bytes // max(1, batch.nbytes))
        for start in range(0, batch.num_rows, max_row_count):
            buffered_batches.append(batch.slice(start, max_row_count))
            buffered_bytes += buffered_batches[-1].nbytes
            if 2 * buffered_bytes >= target_bytes:
                yield pa.Table.from_batches(buffered_batches, schema)
                buffered_batches, buffered_bytes = [], 0
    if buffered_batches:
        yield pa.Table.from_batches(buffered_batches, schema)


def _format_csv(table: pa.Table, include_header: bool) -> pa.Buffer:
    columns = [_format_csv_column(column.combine_chunks()) for column in table.columns]
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=include_header)
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), sink, options)
    return sink.getvalue()


def _format_csv_column(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return pc.if_else(values.is_valid(), _format_json(values), None)
    if pa.types.is_primitive(values.type):
        return values
    return escape_formulas(_format_text(values))


def _format_json(values: pa.Array) -> pa.Array:
    """Format each of `values` as JSON. Infinity and NaN, which JSON lacks, become null."""
    if pa.types.is_struct(values.type):
        parts: list[str | pa.Array] = []
        for field, column in zip(values.type, values.flatten(), strict=True):
            parts += [("," if parts else "{") + json.dumps(field.name) + ":", _format_json(column)]
        text = pc.if_else(values.is_valid(), _concatenate_strings(*parts, "}"), None)
    elif pa.types.is_nested(values.type):
        end_offsets = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())
        offsets = pa.array(np.concatenate([[0], end_offsets]), pa.int32())
        elements = _format_json(values.flatten())
        lists = pa.ListArray.from_arrays(offsets, elements, mask=values.is_null())
        text = _concatenate_strings("[", pc.binary_join(lists, ","), "]")
    elif pa.types.is_floating(values.type):
        text = pc.if_else(pc.is_finite(values), values, None).cast(pa.string())
    elif pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        text = values.cast(pa.string())
    else:
        text = _concatenate_strings('"', _escape_json(_format_text(values)), '"')
    return text.fill_null("null")


def _escape_json(strings: pa.Array) -> pa.Array:
    """Escape control characters, quotes and backslashes. Only such strings pass through Python."""
    special_mask = pc.match_substring_regex(strings, r'[\x00-\x1f"\\]').fill_null(False)
    special_strings = strings.filter(special_mask).tolist()
    escaped = [json.dumps(string, ensure_ascii=False)[1:-1] for string in special_strings]
    return pc.replace_with_mask(strings, special_mask, pa.array(escaped)) if escaped else strings


def _format_text(values: pa.Array) -> pa.Array:
    """Convert `values` to strings, with binary values in hexadecimal."""
    if pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type):
        hex_strings = [None if value is None else value.hex() for value in values.tolist()]
        return pa.array(hex_strings, pa.string())
    return values.cast(pa.string())


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(data_type)


def _concatenate_strings(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")

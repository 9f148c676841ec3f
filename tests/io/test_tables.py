import csv
import json
from datetime import datetime
from io import BytesIO, StringIO

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.io.delimited_text import ColumnSpec
from foveal.io.table_reader import read_table
from foveal.io.table_writer import TABLE_EXTENSIONS, open_parquet_writer, write_table

ID_STRATEGY = st.text("ab=+-@'\",;\t\r\n\\ é😀\x01", min_size=1).filter(str.strip)


def read_label_columns(content, file_name="t.csv"):
    data = content.encode() if isinstance(content, str) else content
    return read_table(data, file_name, ColumnSpec(["id", "label"], ["relevant"], {}))


def serialize_table(table, extension):
    file = BytesIO()
    write_table(table.to_batches(2), table.schema, file, extension)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "id,label\né/a.jpg,007\nb.jpg,NA",
        "\ufeffid,label\r\né/a.jpg,007\r\nb.jpg,NA\r\n",
        "id,label\ré/a.jpg,007\rb.jpg,NA\r",
        "sep=;\nid;label;note\né/a.jpg;007;1,5\nb.jpg;NA\n",
        "Label\t ID \n007\té/a.jpg\nNA \tb.jpg\n",
        '"id", "label"\n"é/a.jpg", "007"\n"b.jpg", "NA"\n',
        'The "id", label and more\n,,\nid,label,,\n\né/a.jpg,007,,\n , ,,\nb.jpg,NA,,\n,,,\n',
        ',"two\nlines",id,label\n0,x,é/a.jpg,007\n1,y,b.jpg,NA\n',
        "id,label\né/a.jpg,007\nid,label\nb.jpg,NA\n",
        "\ufeffid,label\né/a.jpg,007\n\ufeffid,label\nb.jpg,NA\n",
    ],
)
def test_read_table_accepts_csv_dialects_and_layouts(text):
    expected = {"id": ["é/a.jpg", "b.jpg"], "label": ["007", "NA"]}
    assert read_label_columns(text).drop_columns("line").to_pydict() == expected


def test_read_table_line_numbers_count_titles_blank_lines_and_multiline_cells():
    assert read_label_columns('Title\nid,label\n"a\nb",x\n\nc,y\n')["line"].to_pylist() == [3, 6]


@pytest.mark.parametrize(
    ("content", "file_name", "expected_message"),
    [
        ("", "t.csv", "t.csv is empty"),
        ("id,lable\na,b\n", "t.csv", "line 1: no column is named 'label'.*'lable'"),
        ("id,label,relevent\na,b,0\n", "t.csv", "did you mean 'relevant'"),
        ("id,label,Label\na,b,c\n", "t.csv", "two columns are named 'label'"),
        (
            "id,label\na,b\nc,d.jpg,e\n",
            "t.csv",
            "line 3: the row has 3 cells, but the header has 2",
        ),
        ("id,label\na;b\n", "t.csv", "line 2: .* 'a;b' has only 1 of 2 cells"),
        ('id,label\na,"b\nc,d\n', "t.csv", "line 2: a quotation mark is unbalanced"),
        pytest.param("id,label\na," + "b" * 200_000, "t.csv", "line 2: .*too long", id="long"),
        (b"id,label\n" + b"a,b\n" * 3 + b"caf\xe9,b\n", "t.csv", "line 5: the text is not UTF-8"),
        (b"id,label\ra,b\r\xe9,b\r", "t.csv", "line 3: the text is not UTF-8"),
        ("id,label\n".encode("utf-16"), "t.txt", "line 1: the text is not UTF-8"),
        (b"PK\x03\x04", "t.xlsx", "workbook"),
        (b"PAR1 truncated", "t.parquet", "not a readable Parquet file"),
        ('{"id": "a", "label": "b"}\n[1]\n', "t.jsonl", "line 2: expected one JSON object"),
        ('{"id": "a", "label": ["b"]}', "t.jsonl", "line 1: .* not a single value"),
        ('{"id": "\\ud800", "label": "b"}', "t.jsonl", "not valid Unicode"),
    ],
)
def test_read_table_reports_invalid_input(content, file_name, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_label_columns(content, file_name)


def test_read_table_converts_json_and_parquet_values_to_strings():
    lines = '{"ID": 7, "label": 1.10}\n\n{"id": "b", "label": null, "relevant": true}\n'
    assert read_label_columns(lines, "t.jsonl").to_pydict() == {
        "id": ["7", "b"],
        "label": ["1.10", ""],
        "relevant": ["", "true"],
        "line": [1, 3],
    }
    table = pa.table({"Id": [7, 8], "label": pa.array(["a", None]).dictionary_encode()})
    expected = {"id": ["7", "8"], "label": ["a", ""], "line": [1, 2]}
    assert (
        read_label_columns(serialize_table(table, ".parquet"), "t.parquet").to_pydict() == expected
    )


@pytest.mark.parametrize("extension", TABLE_EXTENSIONS)
@given(ids=st.lists(ID_STRATEGY, max_size=5))
def test_write_table_round_trips_any_id(extension, ids):
    table = pa.table({"id": pa.array(ids, pa.string()), "rank": pa.arange(0, len(ids))})
    data = serialize_table(table, extension)
    assert read_table(data, "t" + extension, ColumnSpec(["id"], [], {}))["id"].to_pylist() == ids


@given(st.text('id,label;"\n\r\t\0{}'), st.sampled_from(["t.csv", "t.jsonl", "t.parquet"]))
def test_read_table_returns_a_table_or_raises_an_error_with_the_file_name(text, file_name):
    try:
        column_or_message = read_label_columns("id,label\n" + text, file_name).column_names[0]
    except InvalidInputError as error:
        column_or_message = str(error)
    assert column_or_message.startswith(("id", file_name))


def test_write_table_escapes_csv_formulas_but_not_negative_numbers():
    table = pa.table({"id": ["=1+1", "-a", "@b", "c", "'d"], "score": [-1.5] * 5})
    rows = list(csv.reader(StringIO(serialize_table(table, ".csv").decode())))
    assert [row[0] for row in rows] == ["id", "'=1+1", "'-a", "'@b", "c", "'d"]
    assert rows[1][1] == "-1.5"


def test_write_table_formats_every_column_type_in_json_and_csv():
    table = pa.table(
        {
            "id": pa.array(['a"\\\n', None, "c"]).dictionary_encode(),
            "block": pa.array([[0.1, 2], [3, float("nan")], None], pa.list_(pa.float32(), 2)),
            "tags": [["x"], [], None],
            "keep": [True, False, None],
            "hash": [b"\xff", None, b""],
            "time": pa.array([datetime(2020, 1, 2), None, None], pa.timestamp("s")),
        }
    )
    records = [json.loads(line) for line in serialize_table(table, ".jsonl").splitlines()]
    assert {key: [record[key] for record in records] for key in table.column_names} == {
        "id": ['a"\\\n', None, "c"],
        "block": [[0.1, 2], [3, None], None],
        "tags": [["x"], [], None],
        "keep": [True, False, None],
        "hash": ["ff", None, ""],
        "time": ["2020-01-02 00:00:00", None, None],
    }
    rows = list(csv.DictReader(StringIO(serialize_table(table, ".csv").decode())))
    assert [row["block"] for row in rows] == ["[0.1,2]", "[3,null]", ""]


def test_write_table_keeps_parquet_metadata_and_merges_small_batches():
    table = pa.table({"id": list("abcde"), "score": [0.5] * 5}, metadata={"recipe": "sacm"})
    file = pq.ParquetFile(BytesIO(serialize_table(table, ".parquet")))
    assert file.read().equals(table, check_metadata=True)
    assert file.num_row_groups == 1
    assert not file.metadata.row_group(0).column(1).has_dictionary_page


def test_open_parquet_writer_leaves_floats_and_vectors_uncompressed():
    table = pa.table({"id": ["a"], "size": [1], "score": [0.5], "block": [[0.5]]})
    file = BytesIO()
    with open_parquet_writer(file, table.schema, dictionary_columns=[]) as writer:
        writer.write_table(table)
    row_group = pq.read_metadata(file).row_group(0)
    codecs = [row_group.column(i).compression for i in range(table.num_columns)]
    assert codecs == ["ZSTD", "ZSTD", "UNCOMPRESSED", "UNCOMPRESSED"]


def test_write_table_writes_every_row_of_a_batch_larger_than_its_buffer():
    table = pa.table({"id": pa.arange(0, 600_000)})
    file = BytesIO()
    write_table(table.to_batches(), table.schema, file, ".CSV")
    assert file.getvalue().split()[1:] == [b"%d" % number for number in range(600_000)]


def test_write_table_suggests_the_closest_extension():
    with pytest.raises(InvalidInputError, match=r"did you mean '\.jsonl'"):
        serialize_table(pa.table({"id": ["a"]}), ".json")

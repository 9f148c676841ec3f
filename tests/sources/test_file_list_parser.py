import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.sources.file_list_parser import read_file_list


def read_entries(text, file_name):
    """Return the id and the location of each entry of the file list `text`."""
    table = read_file_list(text.encode(), file_name)
    assert table.column_names == ["id", "location", "line"]
    return [(row["id"], row["location"]) for row in table.to_pylist()]


@pytest.mark.parametrize(
    ("text", "file_name"),
    [
        ("b,1.jpg\n#a.jpg\nb,1.jpg", "l.txt"),
        ('\ufeff"b,1.jpg"\r\n\r\n #a.jpg \r\n', "list"),
        ("Path\nb,1.jpg\n#a.jpg\n", "l.csv"),
        ("size\turl\n1\tb,1.jpg\n2\t#a.jpg\n", "l.txt"),
        ('{"uri": "b,1.jpg"}\n{"file": "#a.jpg"}\n', "l.jsonl"),
    ],
)
def test_read_file_list_uses_the_location_as_the_default_id(text, file_name):
    assert read_entries(text, file_name) == [("b,1.jpg", "b,1.jpg"), ("#a.jpg", "#a.jpg")]


def test_read_file_list_uses_the_id_column_where_it_is_not_empty():
    text = "id;path\n007;a.jpg\n;b.jpg\n007 ;a.jpg\n008;a.jpg\n"
    assert read_entries(text, "l.csv") == [("007", "a.jpg"), ("b.jpg", "b.jpg"), ("008", "a.jpg")]


def test_read_file_list_treats_a_heading_after_the_first_line_as_a_location():
    assert read_entries("a.jpg\nfile\n", "l.txt") == [("a.jpg", "a.jpg"), ("file", "file")]


@given(st.lists(st.text("abé,", min_size=1, max_size=2), min_size=1))
def test_read_file_list_keeps_the_first_of_repeated_entries(locations):
    entries = read_entries("\n".join(locations), "l.txt")
    assert [entry_id for entry_id, _ in entries] == list(dict.fromkeys(locations))


@pytest.mark.parametrize(
    ("text", "file_name", "expected_message"),
    [
        ("id,path\n1,a\n2,b\n1,c\n", "l.csv", "lines 2 and 4: the id '1' is given to both 'a' and"),
        ("id,path\n1,\n", "l.csv", "line 2: the row has an id but no path"),
        ("a.jpg\nb.jpg\n", "l.csv", "no column is named 'path' or 'uri'"),
        ("a.jpg\0b.jpg\0", "l.txt", "NUL bytes"),
        ("\n", "l.txt", "lists no files"),
        ("path\n", "l.csv", "lists no files"),
    ],
)
def test_read_file_list_reports_invalid_input(text, file_name, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_entries(text, file_name)


@pytest.mark.parametrize(
    ("text", "expected_lines"), [("a\n\nb\na\nc\n", [1, 3, 5]), ("id,path\n1,a\n\n2,b\n", [2, 4])]
)
def test_read_file_list_returns_line_numbers(text, expected_lines):
    assert read_file_list(text.encode(), "files.txt")["line"].to_pylist() == expected_lines

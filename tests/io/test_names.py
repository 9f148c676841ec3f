"""Escaping of file names, and glob patterns."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foveal.io.names import compile_globs, escape_name, unescape_name

# These fragments combine into escape sequences, invalid UTF-8 and an encoded surrogate.
NAME_FRAGMENTS = [b"\\", b"x", b"e9", b"5c", b"\xe9", b"\xc3", b"\xa9", b"\xed\xb2\x80"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(NAME_FRAGMENTS) | st.binary(max_size=2)).map(b"".join))
def test_escape_name_round_trips_any_bytes(raw_name):
    text = escape_name(os.fsdecode(raw_name))
    assert os.fsencode(unescape_name(text.encode().decode())) == raw_name


@pytest.mark.parametrize("name", ["é", "e\u0301", "a\\b", "\\x41", "100%", "a\nb", "🙂 [1]*?#+"])
def test_escape_name_keeps_valid_names(name):
    assert escape_name(name) == name


@pytest.mark.parametrize(
    ("pattern", "matching_names", "other_names"),
    [
        ("*.jpg", ["a.jpg", "x/y/A.JPG", "a\nb.jpg"], ["a.jpeg"]),
        ("raw", ["raw/a.jpg", "2020/raw/b/a.jpg"], ["straw/a.jpg", "raw.jpg"]),
        ("raw/", ["raw/a.jpg", "x/raw/a.jpg"], ["rawer/a.jpg"]),
        ("./2020/*", ["2020/a.jpg", "2020/b/a.jpg"], ["x/2020/a.jpg"]),
        ("**/thumbs/**", ["thumbs/a.jpg", "x/thumbs/a.jpg"], ["x/a.jpg"]),
        ("a/**/*.png", ["a/b.png", "a/x/y/b.png"], ["b/a/b.png"]),
    ],
)
def test_compile_globs_matches_only_expected_names(pattern, matching_names, other_names):
    assert list(filter(compile_globs([pattern]), matching_names + other_names)) == matching_names

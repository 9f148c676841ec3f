"""Parsers for user-supplied shot lists and for ground-truth lists of shot transitions."""

import re
from collections import Counter
from collections.abc import Iterator
from posixpath import basename

import numpy as np

from foveal.errors import InvalidInputError
from foveal.io.delimited_text import ColumnSpec, decode_lines, make_line_error
from foveal.io.table_reader import is_parquet, read_table
from foveal.media.shots import TIME_TOLERANCE_SECONDS, ListedShot, sort_listed_shots

_Row = dict[str, str]

_HEADINGS = {
    "first_frame": ("first_frame", "start_frame"),
    "last_frame": ("last_frame", "end_frame"),
    "start": ("start", "start_time_(seconds)", "start_seconds", "start_time", "start_timecode"),
    "end": ("end", "end_time_(seconds)", "end_seconds", "end_time", "end_timecode"),
    "name": ("name", "shot_name", "shot_id"),
}
# A shot list needs a start and an end, and each may be in frames or in seconds.
_REQUIRED_HEADINGS = {
    "any_start": _HEADINGS["first_frame"] + _HEADINGS["start"],
    "any_end": _HEADINGS["last_frame"] + _HEADINGS["end"],
}
_OPTIONAL_COLUMNS = [*_HEADINGS, "scene_number", "length_(frames)"]
_PYSCENEDETECT_COLUMNS = set(_OPTIONAL_COLUMNS) - {"name"}
_SHOT_COLUMNS = ColumnSpec([*_REQUIRED_HEADINGS], _OPTIONAL_COLUMNS, _REQUIRED_HEADINGS | _HEADINGS)
_TRANSITION_COLUMNS = ColumnSpec(["first_frame", "last_frame"], [], _HEADINGS)

_HEADERLESS_DELIMITER_PATTERN = re.compile(r"[\s,;|\"]+")
# The first group matches 1499 or 1499.0. The second matches 1,499 or 1.499.
_FRAME_PATTERN = re.compile(r"([0-9]{1,12})(?:[.,]00?)?|([1-9][0-9]{0,2}(?:[,.'\s][0-9]{3}){1,3})")
# In a time, a thousands separator is recognized only before a decimal mark, as in 3.662,25.
_THOUSANDS_SEPARATOR_PATTERN = re.compile(r"(?<=[0-9])[,.'\s](?=[0-9]{3}[.,])")
_TIME_PATTERN = re.compile(r"(?:[0-9]{1,4}:){0,2}[0-9]{1,9}(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")


def read_shot_list(data: bytes, file_name: str) -> list[ListedShot]:
    """Parse the list of the shots of one video.

    Parameters
    ----------
    data : bytes
        The content of the list, which is one of the following:

        - a table with the columns `first_frame` and `last_frame`, or else `start` and `end`, and
          an optional column `name`;
        - a scene list written by PySceneDetect;
        - a TRECVID master shot list, which has two frame numbers per line and no header.
    file_name : str
        The name of the list. It selects the format and determines the names of TRECVID shots.

    Returns
    -------
    list of ListedShot
        The shots in chronological order. They do not overlap, and their names are distinct.
    """
    if _is_master_shot_list(data, file_name):
        return sort_listed_shots(_parse_master_shot_list(data, file_name), file_name)
    table = read_table(data, file_name, _SHOT_COLUMNS)
    columns, rows = set(table.column_names), table.to_pylist()
    if rows and columns >= _PYSCENEDETECT_COLUMNS:
        shots = _parse_pyscenedetect_rows(rows, file_name)
    elif columns >= {"first_frame", "last_frame"}:
        shots = [_parse_shot_in_frames(row, file_name) for row in rows]
    elif columns >= {"start", "end"}:
        shots = [_parse_shot_in_seconds(row, file_name) for row in rows]
    else:
        raise InvalidInputError(
            f"{file_name} needs the columns first_frame and last_frame, or start and end in seconds"
        )
    for name, count in Counter(shot.name for shot in shots if shot.name).items():
        if count > 1:
            raise InvalidInputError(f"{file_name}: {count} shots are named {name!r}; rename them")
    return sort_listed_shots(shots, file_name)


def read_transitions(data: bytes, file_name: str) -> list[tuple[int, int]]:
    """Parse the ground-truth transitions of one video.

    Parameters
    ----------
    data : bytes
        The content of a table with the columns `first_frame` and `last_frame`.
    file_name : str
        The name of the table. Its extension selects the format, and error messages include it.

    Returns
    -------
    list of (int, int)
        The first and last frame of each transition. For a cut, both are the new shot's first frame.
    """
    transitions = []
    for row in read_table(data, file_name, _TRANSITION_COLUMNS).to_pylist():
        first_frame = _parse_frame(row, "first_frame", file_name)
        last_frame = _parse_frame(row, "last_frame", file_name)
        if last_frame < first_frame:
            problem = f"last_frame must be at least first_frame ({first_frame}), got {last_frame}"
            raise make_line_error(file_name, row["line"], problem)
        transitions.append((first_frame, last_frame))
    return transitions


def _is_master_shot_list(data: bytes, file_name: str) -> bool:
    """Return whether the first row consists of integers and so cannot be a header."""
    if is_parquet(data, file_name) or not re.match(rb"(\xef\xbb\xbf)?[\s,;|\"]*[0-9]", data):
        return False
    _, cells = next(_split_headerless_rows(data, file_name))
    return len(cells) > 1 and all(cell.isdecimal() for cell in cells)


def _split_headerless_rows(data: bytes, file_name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each line that is not blank."""
    for line_number, line in enumerate(decode_lines(data, file_name), 1):
        if cells := _HEADERLESS_DELIMITER_PATTERN.sub(" ", line).split():
            yield line_number, cells


def _parse_master_shot_list(data: bytes, file_name: str) -> list[ListedShot]:
    """Parse the shots and name them as TRECVID does: shot<video>_<n>, where n starts at 1."""
    # The video is 00042 for each of 00042.csv, 00042.shots.csv and 00042.mp4.shots.csv.
    video = re.sub(r"(?i)(\.[a-z][a-z0-9]{1,4})?(\.shots)?\.\w+$", "", basename(file_name))
    shots = []
    for line_number, cells in _split_headerless_rows(data, file_name):
        if len(cells) != 2:
            problem = f"expected 2 values, the first and last frame of a shot, got {len(cells)}"
            raise make_line_error(file_name, line_number, problem)
        row = {"first_frame": cells[0], "last_frame": cells[1], "line": str(line_number)}
        shots.append(_parse_shot_in_frames(row, file_name))
    return [shot._replace(name=f"shot{video}_{i}") for i, shot in enumerate(sorted(shots), 1)]


def _parse_pyscenedetect_rows(rows: list[_Row], file_name: str) -> list[ListedShot]:
    """Return the shots in frames if the frame rate is constant, and otherwise in seconds.

    PySceneDetect numbers frames from 1, and only estimates the numbers at a variable frame rate.
    """
    shots_in_seconds = [_parse_shot_in_seconds(row, file_name) for row in rows]
    shots_in_frames = [_parse_shot_in_frames(row, file_name, frame_base=1) for row in rows]
    end_frames = np.array([shot.interval[1] for shot in shots_in_frames])
    end_seconds = np.array([shot.interval[1] for shot in shots_in_seconds])
    frame_count, total_seconds = max(zip(end_frames, end_seconds, strict=True))
    frame_seconds = total_seconds / max(frame_count, 1)
    max_drift_seconds = np.abs(end_frames * frame_seconds - end_seconds).max()
    return shots_in_frames if max_drift_seconds < 3 * TIME_TOLERANCE_SECONDS else shots_in_seconds


def _parse_shot_in_frames(row: _Row, file_name: str, frame_base: int = 0) -> ListedShot:
    """Parse a `row` of a list in which the first frame of the video has the number `frame_base`."""
    first_frame = _parse_frame(row, "first_frame", file_name) - frame_base
    last_frame = _parse_frame(row, "last_frame", file_name) - frame_base
    return ListedShot(first_frame, last_frame, name=row.get("name") or None)


def _parse_shot_in_seconds(row: _Row, file_name: str) -> ListedShot:
    start, end = _parse_seconds(row, "start", file_name), _parse_seconds(row, "end", file_name)
    return ListedShot(start=start, end=end, name=row.get("name") or None)


def _parse_frame(row: _Row, column: str, file_name: str) -> int:
    match = _FRAME_PATTERN.fullmatch(row[column])
    if not match:
        problem = f"{column} is {row[column][:40]!r}; write a whole frame number"
        raise make_line_error(file_name, row["line"], problem)
    return int(match[1] or re.sub(r"\D", "", match[2]))


def _parse_seconds(row: _Row, column: str, file_name: str) -> float:
    text = _THOUSANDS_SEPARATOR_PATTERN.sub("", row[column])
    if not _TIME_PATTERN.fullmatch(text):
        problem = f"{column} is {row[column][:40]!r}; write a number of seconds or HH:MM:SS.mmm"
        raise make_line_error(file_name, row["line"], problem)
    fields = text.replace(",", ".").split(":")
    return sum(float(field) * 60**exponent for exponent, field in enumerate(reversed(fields)))

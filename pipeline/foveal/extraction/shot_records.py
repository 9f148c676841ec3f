"""The shots of a single video: listing them, writing their keyframes and scoring them."""

import posixpath
import re
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from foveal import extraction, sources
from foveal.extraction.image_encoding import encode_jpeg
from foveal.extraction.media_files import open_media_file
from foveal.io.location import Location
from foveal.media.shots import Shot
from foveal.media.video import read_shots
from foveal.metrics.shots import score_boundaries

# Keyframes that are not written are reduced to this size, which saves time and memory.
_UNUSED_KEYFRAME_SIDE_LENGTH = 64


class ShotRecord(TypedDict):
    """The number of a shot, counted from 1, and the fields that `Shot` defines."""

    shot: int
    first_frame: int
    last_frame: int
    start: float
    end: float
    keyframe: int
    name: NotRequired[str]


def list_shots(
    video: Location, shot_list: Location | None = None, keyframe_directory: Location | None = None
) -> list[ShotRecord]:
    """Return the shots of `video`, which are detected unless `shot_list` lists them.

    If `keyframe_directory` is given, each keyframe is written there as `STEM-0001.jpg` and so on.
    """
    listed_shots = None
    if shot_list:
        listed_shots = sources.shot_lists.read_shot_list(shot_list.read_bytes(), shot_list.name)
    stem = posixpath.splitext(video.name)[0]

    def iterate_shots(max_side_length: int | None) -> Iterator[tuple[str, ShotRecord, Shot]]:
        with open_media_file(video) as stream:
            for number, shot in enumerate(read_shots(stream, max_side_length, listed_shots), 1):
                yield f"{stem}-{number:04d}.jpg", _make_record(number, shot), shot

    if keyframe_directory is None:
        return [record for _, record, _ in iterate_shots(_UNUSED_KEYFRAME_SIDE_LENGTH)]

    output = extraction.image_outputs.ImageOutput(keyframe_directory, "shots")
    output.validate_directory()
    # On a file system that ignores case, a name in another case would be replaced too.
    name_pattern = re.compile(rf"{re.escape(stem)}-(\d{{4,}})\.jpg", re.IGNORECASE)
    matches = filter(None, map(name_pattern.fullmatch, keyframe_directory.list_names()))
    unmarked_names = output.find_unmarked_files([f"{stem}-{match[1]}.jpg" for match in matches])
    if unmarked_names:  # Decoding twice avoids holding every keyframe in memory.
        for name, _, shot in iterate_shots(None):
            if name in unmarked_names:
                output.validate_unmarked_file(name, [encode_jpeg(shot.rgb)])
    records = []
    for name, record, shot in iterate_shots(None):
        output.write_image(name, encode_jpeg(shot.rgb))
        records.append(record)
    return records


def evaluate_shot_detection(
    video: Location, ground_truth: Location, tolerance: int
) -> dict[str, float]:
    """Score the detected boundaries of `video` against the transitions in `ground_truth`.

    A boundary is correct if it is within `tolerance` frames of a transition.
    """
    transitions = sources.shot_lists.read_transitions(ground_truth.read_bytes(), ground_truth.name)
    boundaries = [shot["first_frame"] for shot in list_shots(video)[1:]]
    return score_boundaries(boundaries, transitions, tolerance)


def _make_record(number: int, shot: Shot) -> ShotRecord:
    record = ShotRecord(
        shot=number,
        first_frame=shot.first_frame,
        last_frame=shot.last_frame,
        start=shot.start,
        end=shot.end,
        keyframe=shot.keyframe,
    )
    if shot.name is not None:
        record["name"] = shot.name
    return record

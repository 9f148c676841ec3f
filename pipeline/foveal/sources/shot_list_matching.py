"""The pairing of videos with the shot lists that are named after them."""

import posixpath
import re

import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError
from foveal.io import names
from foveal.io.filesystems.base import hash_text
from foveal.io.location import Location

_SIDECAR_SUFFIXES = ".shots.csv", "-Scenes.csv"
_ANY_DIRECTORY = "*/"


class ShotListMatcher:
    """Collects shot lists during a listing. A list in `directory` overrides a sidecar file."""

    def __init__(self, directory: Location | None) -> None:
        # Each maps a video's name, with or without its extension, to a URL and a fingerprint.
        self._sidecars: dict[str, tuple[str, str]] = {}
        self._directory_lists = _find_shot_lists(directory) if directory else {}

    @staticmethod
    def is_sidecar(name: str) -> bool:
        return name.endswith(_SIDECAR_SUFFIXES)

    def add_sidecars(self, files: pa.RecordBatch, root_url: str) -> pa.BooleanArray:
        """Record the shot lists among the listed `files`, and return their mask."""
        paths = pc.coalesce(files["location"], files["file"])
        mask = pc.or_(*(pc.ends_with(paths, suffix) for suffix in _SIDECAR_SUFFIXES))
        for row in files.filter(mask).to_pylist():
            url = row["location"] or f"{root_url}/{row['file']}"
            for name in filter(None, (row["file"], row["location"])):
                self._sidecars[_get_video_name(name)] = url, f"{row['size']} {row['stamp']}"
        return mask

    def assign_to_videos(self, files: pa.RecordBatch) -> pa.RecordBatch:
        """Fill the `shot_list` column. A changed shot list changes its video's `stamp`."""
        if not (self._sidecars or self._directory_lists):
            return files
        stamps = files["stamp"].to_pylist()
        urls: list[str | None] = [None] * len(files)
        paths = pc.coalesce(files["location"], files["file"])
        image_mask = pc.match_substring_regex(paths, names.IMAGE_PATTERN)
        for row in pc.indices_nonzero(pc.invert(image_mask)).to_pylist():
            file_id, url = files["file"][row].as_py(), files["location"][row].as_py()
            if match := self._find_match(file_id) or (url and self._find_match(url)):
                urls[row], fingerprint = match
                stamps[row] ^= hash_text(fingerprint)
        columns = [files["file"], files["size"], stamps, files["location"], urls]
        return pa.record_batch(columns, schema=files.schema)

    def _find_match(self, video: str) -> tuple[str, str] | None:
        video_names = video, posixpath.splitext(video)[0]
        base_names = (_ANY_DIRECTORY + posixpath.basename(name) for name in video_names)
        for key in (*video_names, *base_names):
            if match := self._directory_lists.get(key) or self._sidecars.get(key):
                return match
        return None


def _find_shot_lists(directory: Location) -> dict[str, tuple[str, str]]:
    shot_lists = {
        _get_video_name(file.name): ((directory / file.name).url, f"{file.size} {file.stamp}")
        for batch in directory.walk()
        for file in batch
        if file.name.lower().endswith(".csv")
    }
    if not shot_lists:
        raise InvalidInputError(
            f"`shots=` is {directory}, which has no shot lists (.csv files named after the videos)"
        )
    # A list at the top of the directory applies to a video of that name at any depth.
    top_level_names = (name for name in shot_lists if "/" not in name)
    return shot_lists | {_ANY_DIRECTORY + name: shot_lists[name] for name in top_level_names}


def _get_video_name(shot_list_name: str) -> str:
    return re.sub(r"(?i)(\.shots|-Scenes)?\.csv$", "", shot_list_name)

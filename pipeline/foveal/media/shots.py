"""The shot record types. Importing this module loads no decoding library."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foveal.errors import InvalidInputError

TIME_TOLERANCE_SECONDS = 1e-3  # Shot lists and players round times to milliseconds.


class Shot(NamedTuple):
    """A contiguous range of frames, and the keyframe that represents it.

    The field names other than `rgb` are also column names in an index.

    Attributes
    ----------
    first_frame, last_frame : int
        Frame indices, counted from 0. Both frames belong to the shot.
    start, end : float
        Seconds from the start of the file. `end` is when the last frame stops being displayed.
    keyframe : int
        The frame index of the keyframe.
    name : str or None
        The name from the shot list, if there is one.
    width, height : int
        The upright display size of the video.
    rgb : ndarray of uint8, shape (H, W, 3)
        The keyframe.
    """

    first_frame: int
    last_frame: int
    start: float
    end: float
    keyframe: int
    name: str | None
    width: int
    height: int
    rgb: np.ndarray


class ListedShot(NamedTuple):
    """An entry of a user's shot list, either in frames or in seconds.

    Attributes
    ----------
    first_frame, last_frame : int or None
        Frame indices, counted from 0. Both frames belong to the shot.
    start, end : float or None
        Seconds from the start of the file. `end` is excluded.
    name : str or None
        The user's name for the shot.
    """

    first_frame: int | None = None
    last_frame: int | None = None
    start: float | None = None
    end: float | None = None
    name: str | None = None

    @property
    def is_in_frames(self) -> bool:
        """Whether the shot is given in frames rather than in seconds."""
        return self.first_frame is not None

    @property
    def interval(self) -> tuple[float, float]:
        """The shot as a half-open interval (start, stop), in frames or in seconds."""
        if self.first_frame is not None and self.last_frame is not None:
            return self.first_frame, self.last_frame + 1
        if self.start is not None and self.end is not None:
            return self.start, self.end
        raise ValueError("a listed shot requires first_frame and last_frame, or start and end")

    def __str__(self) -> str:
        if self.is_in_frames:
            return f"frames {self.first_frame}-{self.last_frame}"
        return f"{self.start:.3f}-{self.end:.3f} s"


def sort_listed_shots(
    listed_shots: Sequence[ListedShot], list_name: str = "the shot list"
) -> list[ListedShot]:
    """Return `listed_shots` in order of time.

    Raise InvalidInputError, naming `list_name`, if there are no shots, if a shot has a negative
    start or no positive length, or if two shots overlap.
    """
    if not listed_shots:
        raise InvalidInputError(f"{list_name} has no shots")
    sorted_shots = sorted(listed_shots, key=lambda shot: shot.interval)
    for shot in sorted_shots:
        if not 0 <= shot.interval[0] < shot.interval[1]:
            raise InvalidInputError(
                f"{list_name} has {shot}, but a shot must start at 0 or later and run forwards"
            )
    for earlier, later in pairwise(sorted_shots):
        if earlier.interval[1] > later.interval[0] + 1.5 * TIME_TOLERANCE_SECONDS:
            raise InvalidInputError(f"in {list_name}, {earlier} and {later} overlap")
    return sorted_shots

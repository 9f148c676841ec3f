"""Decoding of listed files into items: one for an image, and one for each shot of a video."""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from foveal import media, sources
from foveal.errors import (
    ArchivedObjectError,
    DecodeError,
    FovealError,
    InvalidInputError,
    MissingExtraError,
    StorageError,
    TransientError,
    UnknownFormatError,
)
from foveal.execution.executor import Executor, Stage
from foveal.execution.isolation import DecodeWatchdog, run_isolated
from foveal.extraction.partitioning import partition_files
from foveal.io import names
from foveal.io.prefetch import prefetch_files
from foveal.media.shots import Shot
from foveal.sources.source import DEFAULT_TIMEOUT_SECONDS, Source
from foveal.storage.failures import Failure, Outcome

Result = TypeVar("Result")

# A run decodes its vocabulary sample more than once, so large images are cached in between.
_MIN_CACHED_PIXELS = 1_000_000
_MAX_CACHE_BYTES = 64 << 20


class SourceFile(NamedTuple):
    """One row of a listing."""

    file: str
    size: int
    #: The integer that, with `size`, forms the file's fingerprint.
    stamp: int
    location: str | None
    shot_list: str | None
    #: If positive, a video is decoded to this many evenly spaced frames instead of its shots.
    sampled_frame_count: int = 0


class DecodedItem(NamedTuple):
    #: The image or keyframe at the working size: (H, W, 3) uint8.
    rgb: np.ndarray
    #: The size before downscaling, with the orientation applied.
    width: int
    height: int
    shot: Shot | None = None


@dataclass(frozen=True)
class FileDecoder:
    """Decodes files of `source` inside `run_isolated`, and downscales them to `max_side_length`."""

    source: Source
    max_side_length: int | None
    max_pixels: int | None = None
    #: The seconds that a decoder or an HTTP request may go without progress.
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    decodes_videos: bool = True
    run_id: uuid.UUID = field(default_factory=uuid.uuid4)

    def process_items(
        self,
        watchdog: DecodeWatchdog,
        files: pa.Table,
        process: Callable[[SourceFile, DecodedItem], Result],
        failures: list[Failure],
    ) -> Iterator[Result]:
        """Yield `process(file, item)` for each item of each listed file.

        An error in one file is appended to `failures`. A video may fail after some
        of its shots have been yielded. Only a FovealError from `process` ends the iteration.
        """
        columns = [name for name in SourceFile._fields if name in files.column_names]
        source_files = [SourceFile(**row) for row in files.select(columns).to_pylist()]
        locations = [
            (self.source.locate_file(file.file, file.location, self.timeout_seconds), file.size)
            for file in source_files
        ]
        openers = prefetch_files(locations, partial(watchdog.set_timeout, 0))
        for number, (file, open_file) in enumerate(zip(source_files, openers, strict=True)):
            if fault := watchdog.faults.get(number):
                outcome = Outcome.UNREACHABLE if fault.is_transient else Outcome.DECODER_FAULT
                failures.append(Failure(*file[:3], outcome, fault.reason))
                continue
            watchdog.set_current_file(number)
            is_processing = False
            try:
                with open_file() as stream:
                    for item in self._decode_file(watchdog, file, stream):
                        is_processing = True
                        result = process(file, item)
                        is_processing = False
                        yield result
            except Exception as error:
                if is_processing and isinstance(error, FovealError | ImportError):
                    raise
                failures.append(Failure(*file[:3], *self._classify_error(file, error)))
        watchdog.set_current_file(-1)

    def _decode_file(
        self, watchdog: DecodeWatchdog, file: SourceFile, stream: BinaryIO
    ) -> Iterable[DecodedItem]:
        cache = _get_image_cache(self.run_id)
        if file.file in cache:
            return [cache[file.file]]
        read_image, max_pixels = media.images.read_image, self.max_pixels or media.images.MAX_PIXELS
        try:
            with watchdog.set_timeout(self.timeout_seconds), watchdog.limit_memory():
                item = DecodedItem(*read_image(stream, self.max_side_length, max_pixels))
        except UnknownFormatError as image_error:
            if not self.decodes_videos:
                raise
            stream.seek(0)
            return self._decode_video(watchdog, file, stream, image_error)
        has_space = len(cache) < _MAX_CACHE_BYTES // item.rgb.nbytes
        if file.sampled_frame_count and item.width * item.height > _MIN_CACHED_PIXELS and has_space:
            cache[file.file] = item
        return [item]

    def _decode_video(
        self, watchdog: DecodeWatchdog, file: SourceFile, stream: BinaryIO, image_error: Exception
    ) -> Iterator[DecodedItem]:
        try:
            if file.sampled_frame_count:
                frames = media.sampling.sample_frames(
                    stream, file.sampled_frame_count, self.max_side_length
                )
                items = (DecodedItem(rgb, rgb.shape[1], rgb.shape[0]) for rgb in frames)
            else:
                listed_shots = None
                if file.shot_list:
                    shot_list = self.source.resolve_url(file.shot_list, self.timeout_seconds)
                    read_shot_list = sources.shot_lists.read_shot_list
                    listed_shots = read_shot_list(shot_list.read_bytes(), shot_list.name)
                heartbeat = watchdog.send_heartbeat
                shots = media.video.read_shots(
                    stream, self.max_side_length, listed_shots, heartbeat
                )
                items = (DecodedItem(shot.rgb, shot.width, shot.height, shot) for shot in shots)
            while True:
                with watchdog.set_timeout(self.timeout_seconds), watchdog.limit_memory():
                    item = next(items, None)
                if item is None:
                    return
                yield item
        except UnknownFormatError:
            if re.search(names.VIDEO_PATTERN, file.location or file.file):
                raise
            raise image_error from None

    def _classify_error(self, file: SourceFile, error: Exception) -> tuple[Outcome, str]:
        match error:
            case ArchivedObjectError():
                return Outcome.ARCHIVED, str(error)
            case StorageError() | TransientError() | OSError():
                return Outcome.UNREACHABLE, str(error)
            case MemoryError():
                return Outcome.UNREACHABLE, "not enough memory to decode it"
            case MissingExtraError():
                return Outcome.NEEDS_EXTRA, str(error)
            case UnknownFormatError() if not (
                self.source.is_explicit or re.search(names.MEDIA_PATTERN, file.file)
            ):
                return Outcome.NOT_MEDIA, str(error)
            case DecodeError():
                return Outcome.UNDECODABLE, str(error)
            case InvalidInputError():  # The shot list is invalid, but the video may be valid.
                return Outcome.DECODER_FAULT, str(error)
        reason = f"unexpected {type(error).__name__}: {' '.join(str(error).split())}"
        return Outcome.INTERNAL_ERROR, names.escape_name(reason)


def map_partitions(
    executor: Executor,
    title: str,
    task: Callable[..., Result],
    arguments: Sequence[object],
    files: pa.Table,
    seconds: np.ndarray,
    max_file_count: int | None = None,
) -> list[Result]:
    """Return `task(watchdog, *arguments, partition)` for each partition of the listed `files`.

    `seconds` is the estimated cost of each file, and `title` names the progress stage.
    """
    partitions = partition_files(files, seconds, executor.slot_count, max_file_count)
    stage = Stage(title, "files", [len(partition) for partition in partitions])
    tables = map(files.combine_chunks().take, partitions)
    return executor.map(partial(run_isolated, task, *arguments), tables, stage)


def make_no_items_error(failures: Iterable[Failure]) -> FovealError:
    """Return the error for a source in which no file could be decoded."""
    for failure in failures:
        if failure.outcome != Outcome.NOT_MEDIA:
            is_transient = failure.outcome == Outcome.UNREACHABLE
            error_class = TransientError if is_transient else InvalidInputError
            return error_class(f"no file could be read; {failure.file!r}: {failure.reason}")
    return InvalidInputError("the source has no images or videos")


@lru_cache(maxsize=1)
def _get_image_cache(run_id: uuid.UUID) -> dict[str, DecodedItem]:
    return {}

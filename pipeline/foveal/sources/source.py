"""The protocol of a source: what an index mirrors, and how its files are listed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from foveal.io import names
from foveal.io.filesystems.base import FileInfo, ListingGaps
from foveal.io.location import Location
from foveal.progress import track_progress
from foveal.settings import Settings
from foveal.sources.shot_list_matching import ShotListMatcher

DEFAULT_TIMEOUT_SECONDS = 120.0
LISTING_SCHEMA = pa.schema(
    [
        ("file", pa.large_string()),  # The file's id.
        ("size", pa.int64()),
        ("stamp", pa.int64()),  # A modification time or an ETag's hash, to detect changes.
        ("location", pa.large_string()),  # Null if the file is at `source.url/file`.
        ("shot_list", pa.large_string()),
    ]
)


class FileBatch(NamedTuple):
    """Listed files, each named by its id, and their URLs unless they are below the source."""

    files: list[FileInfo]
    urls: list[str] | None = None


class Listing(NamedTuple):
    #: One row of `LISTING_SCHEMA` for each file that may hold images.
    files: pa.Table
    gaps: ListingGaps
    #: The number of sidecar files, which are not in `files`.
    ignored_count: int


@dataclass(frozen=True)
class ListingRequest:
    """The parameters of `Source.list_batches` that are not settings of the source."""

    #: Returns whether a file passes the filters, given its id and its path.
    is_selected: Callable[..., bool]
    #: A directory to skip, such as an index inside its source directory.
    skipped_directory: Location
    timeout_seconds: float
    #: Receives the files and directories that could not be listed.
    gaps: ListingGaps


class Source(Settings):
    """A collection of files. Each kind of source is a subclass in `registry.SOURCE_KINDS`."""

    kind: str
    url: str
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    #: A directory of shot lists, in addition to those beside their videos.
    shots: str | None = None
    #: Storage options. They apply to all of the source's remote locations except HTTP.
    options: dict[str, Any] = {}
    #: The subdirectories that were mount points in the last listing.
    mount_points: tuple[str, ...] = ()

    #: Whether the user named each file. Such a file is never skipped: it is indexed or it fails.
    is_explicit: ClassVar[bool] = False

    @classmethod
    def is_source_at(cls, location: Location) -> bool:
        """Return whether `location` holds this kind of source."""
        raise NotImplementedError

    def list_batches(self, request: ListingRequest) -> Iterator[FileBatch]:
        """Yield the files for which `request.is_selected` is true, and all shot lists."""
        raise NotImplementedError

    @property
    def location(self) -> Location:
        return self.resolve_url(self.url)

    @property
    def root(self) -> Location:
        """The directory at which relative names start."""
        return self.location

    def resolve_url(self, url: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> Location:
        """Return the location of one of this source's URLs, with its storage options."""
        location = Location(url)
        options = {"timeout": timeout_seconds} if location.is_http else self.options
        return location.with_options(options)

    def locate_file(
        self, file: str, url: str | None, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Location:
        """Return the location of a listed file, from its `file` and `location` columns."""
        return self.resolve_url(url or f"{self.url.rstrip('/')}/{file}", timeout_seconds)

    def list_files(
        self, skipped_directory: Location, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Listing:
        """List the files that pass the filters, except those below `skipped_directory`."""
        gaps = ListingGaps(mount_points=set(self.mount_points))
        request = ListingRequest(self._make_filter(), skipped_directory, timeout_seconds, gaps)
        shots_location = self.resolve_url(self.shots, timeout_seconds) if self.shots else None
        shot_lists = ShotListMatcher(shots_location)
        batches, ignored_count = [], 0
        with track_progress("Listing the source", None, "files") as update_progress:
            for files, urls in self.list_batches(request):
                update_progress(len(files))
                batch = _make_record_batch(files, urls)
                shot_list_mask = shot_lists.add_sidecars(batch, self.root.url)
                ignored_mask = (
                    shot_list_mask
                    if self.is_explicit
                    else match_paths(batch, names.IGNORED_PATTERN)
                )
                ignored_count += ignored_mask.true_count
                batches.append(batch.filter(pc.invert(ignored_mask)))
        table = pa.Table.from_batches(map(shot_lists.assign_to_videos, batches), LISTING_SCHEMA)
        return Listing(table, gaps, ignored_count)

    def _make_filter(self) -> Callable[..., bool]:
        if not (self.include or self.exclude):
            return lambda *file_names: True
        is_included = names.compile_globs(self.include or ["*"])
        is_excluded = names.compile_globs(self.exclude)
        return lambda *file_names: (
            ShotListMatcher.is_sidecar(file_names[-1])
            or (any(map(is_included, file_names)) and not any(map(is_excluded, file_names)))
        )


def match_paths(files: pa.Table | pa.RecordBatch, pattern: str) -> pa.Array | pa.ChunkedArray:
    """Return whether the path of each listed file, rather than its id, matches `pattern`."""
    paths = files["file"]
    if "location" in files.column_names and files["location"].null_count < len(files):
        paths = pc.coalesce(files["location"], paths)
    return pc.match_substring_regex(paths, pattern)


def _make_record_batch(files: list[FileInfo], urls: list[str] | None) -> pa.RecordBatch:
    ids, sizes, stamps, _ = zip(*files, strict=True) if files else ((), (), (), ())
    nulls = pa.nulls(len(files), pa.large_string())
    return pa.record_batch([ids, sizes, stamps, urls or nulls, nulls], schema=LISTING_SCHEMA)

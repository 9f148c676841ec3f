"""A list of paths and URLs as a source. A file's id is its `id` column, or else its entry."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from foveal import sources
from foveal.errors import AccessDeniedError, FovealError, NotFoundError, SafetyCheckError
from foveal.io.filesystems.base import (
    MAX_CONCURRENT_REQUESTS,
    MISSING_SIZE,
    FileInfo,
    ListingGaps,
    hash_text,
)
from foveal.io.location import Location
from foveal.io.names import unescape_name
from foveal.redaction import redact_parameters, redact_secrets
from foveal.sources.shot_list_matching import ShotListMatcher
from foveal.sources.source import FileBatch, ListingRequest, Source

LIST_EXTENSIONS = ".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".parquet"
_ENTRY_BATCH_SIZE = 4096
# For more objects than this in one bucket, a listing is cheaper than a request for each.
_MAX_HEAD_REQUESTS = 2000
_MISSING_FILE = FileInfo("", MISSING_SIZE, 0)

#: An entry's id and URL.
Entry = tuple[str, str]


class FileListSource(Source):
    kind: str = "file list"

    is_explicit = True

    @classmethod
    def is_source_at(cls, location: Location) -> bool:
        if location.extension not in LIST_EXTENSIONS:
            return False
        if location.is_s3:  # An empty object may be the marker of a prefix with this name.
            return location.is_file() and (location.stat().size > 0 or not location.is_directory())
        return location.stat().size != MISSING_SIZE

    @property
    def root(self) -> Location:
        return self.location.parent

    def list_batches(self, request: ListingRequest) -> Iterator[FileBatch]:
        file_list, root = self.location, self.root
        table = sources.file_list_parser.read_file_list(file_list.read_bytes(), file_list.name)
        stat_entry = partial(self._stat_entry, request)
        entries_by_bucket: dict[str, list[Entry]] = defaultdict(list)
        for batch in table.select(["id", "location", "line"]).to_batches(_ENTRY_BATCH_SIZE):
            local_entries = []
            for file_id, text, line in zip(*batch.to_pydict().values(), strict=True):
                if not request.is_selected(file_id, text):
                    continue
                try:
                    location = Location.from_string(unescape_name(text), root)
                    if file_id != text and redact_secrets(file_id) != file_id:
                        raise SafetyCheckError("the id is a URL with a secret; use another id")
                except FovealError as error:
                    _reject_entry(request.gaps, file_id, line, error)
                    continue
                entry = file_id, location.url
                if location.is_local:
                    local_entries.append(entry)
                else:  # All other URLs form one group, so that slow requests run concurrently.
                    entries_by_bucket[location.bucket_url if location.is_s3 else ""].append(entry)
            yield _make_batch(local_entries, map(stat_entry, local_entries))
        for entries in entries_by_bucket.values():
            yield _make_batch(entries, self._stat_remote_entries(entries, request))
        yield FileBatch([_MISSING_FILE._replace(name=name) for name in request.gaps.rejected])

    def _stat_entry(self, request: ListingRequest, entry: Entry) -> FileInfo | None:
        """Return an entry's fingerprint, or None if a failure leaves its state unknown."""
        file_id, url = entry
        location = self.resolve_url(url, request.timeout_seconds)
        try:
            return location.stat()
        except NotFoundError:
            if not location.file_system.is_confirmed_missing(location.path):
                request.gaps.unconfirmed[file_id] = (
                    "its directory is missing or empty, as if its volume were not mounted; "
                    "mount it, or take the entry off the list to remove its items"
                )
            return _MISSING_FILE
        except FovealError as error:
            request.gaps.unreadable[file_id] = str(error)
            # A shot list stays listed, or the shots of its video would be detected instead.
            return _MISSING_FILE if ShotListMatcher.is_sidecar(url) else None

    def _stat_remote_entries(
        self, entries: list[Entry], request: ListingRequest
    ) -> list[FileInfo | None]:
        urls = [url for _, url in entries]
        if len(urls) > _MAX_HEAD_REQUESTS and Location(urls[0]).is_s3:
            # `commonpath` would normalize "//" and "." in keys.
            common_directory = os.path.commonprefix(urls).rpartition("/")[0]  # noqa: RUF071
            common_url = max(common_directory, Location(urls[0]).bucket_url, key=len)
            file_by_url = dict.fromkeys(urls, _MISSING_FILE)
            with suppress(AccessDeniedError):  # Reading objects does not need s3:ListBucket.
                for batch in self.resolve_url(common_url).walk():
                    listed = ((f"{common_url}/{file.name}", file) for file in batch)
                    file_by_url.update(pair for pair in listed if pair[0] in file_by_url)
                return [file_by_url[url] for url in urls]
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as thread_pool:
            return list(thread_pool.map(partial(self._stat_entry, request), entries))


def _reject_entry(gaps: ListingGaps, file_id: str, line: int, error: FovealError) -> None:
    name = redact_parameters(redact_secrets(file_id))
    if name in gaps.rejected:  # The two ids differ only in their secrets.
        name = f"{name} (line {line})"
    gaps.rejected[name] = f"line {line}: {error}"


def _make_batch(entries: list[Entry], files: Iterable[FileInfo | None]) -> FileBatch:
    pairs = [(entry, file) for entry, file in zip(entries, files, strict=True) if file]
    # The URL is part of the stamp, so that the fingerprint changes if an id gets another URL.
    return FileBatch(
        [FileInfo(name, file.size, file.stamp ^ hash_text(url)) for (name, url), file in pairs],
        [url for (_, url), _ in pairs],
    )

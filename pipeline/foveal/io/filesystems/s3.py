"""S3, with only the requests that a policy scoped to `bucket/prefix/*` permits."""

import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from math import ceil
from typing import Any, BinaryIO

import fsspec
from botocore import exceptions as boto_errors
from botocore.utils import parse_timestamp

from foveal.errors import (
    AccessDeniedError,
    ArchivedObjectError,
    DecodeError,
    FovealError,
    make_unknown_name_error,
)
from foveal.io.filesystems.base import MAX_CONCURRENT_REQUESTS, FileInfo, ListingGaps, hash_text
from foveal.io.filesystems.remote import READ_AHEAD_BYTES, RemoteFileSystem, discard_on_error
from foveal.io.names import escape_name
from foveal.io.storage_options import StorageOptions

_OPTION_NAMES = (
    *("anon", "profile", "endpoint_url", "use_ssl", "requester_pays"),
    *("client_kwargs", "config_kwargs", "s3_additional_kwargs"),
)
_MAX_CONCURRENT_LISTINGS = 8
_UPLOAD_ID_KEY = "foveal-upload"
_CREDENTIAL_ERRORS = (
    boto_errors.NoCredentialsError,
    boto_errors.PartialCredentialsError,
    boto_errors.ProfileNotFound,
)

#: A response of botocore, or one object's record in a listing.
Response = dict[str, Any]


class S3FileSystem(RemoteFileSystem):
    """Objects in S3 buckets. Its options are those of s3fs that hold no secret."""

    supports_commits = True
    write_errors = OSError, boto_errors.BotoCoreError, boto_errors.ClientError

    def __init__(self, server_url: str, options: StorageOptions) -> None:
        for name in options.keys() - _OPTION_NAMES:
            raise make_unknown_name_error("S3 storage option", name, _OPTION_NAMES)
        config = (
            {"max_pool_connections": MAX_CONCURRENT_REQUESTS}
            | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            | options.get("config_kwargs", {})
        )
        # A profile takes precedence over FSSPEC_S3_ANON.
        defaults = {"anon": False} if "profile" in options else {}
        super().__init__(server_url, {**defaults, **options, "config_kwargs": config})

    @cached_property
    def client(self) -> Any:
        return self.create_client()

    def stat(self, path: str) -> FileInfo:
        # s3fs's `info` would then list a missing key, which needs s3:ListBucket.
        response = self._head_object(path)
        return _make_file_info("", response | {"Size": response["ContentLength"]})

    def is_directory(self, path: str) -> bool:
        return bool(self._list_page(path, MaxKeys=1).get("Contents"))

    def list_names(self, path: str) -> list[str]:
        # s3fs's `ls` would then list the parent of an empty prefix.
        prefix, page, keys = _split_prefix(path)[1], self._list_page(path, Delimiter="/"), []
        while True:
            keys += [item["Key"] for item in page.get("Contents", [])]
            keys += [item["Prefix"][:-1] for item in page.get("CommonPrefixes", [])]
            if not page["IsTruncated"]:
                return [key.removeprefix(prefix) for key in keys if key != prefix]
            token = page["NextContinuationToken"]
            page = self._list_page(path, Delimiter="/", ContinuationToken=token)

    def is_confirmed_missing(self, path: str) -> bool:
        return True

    def walk(
        self, path: str, should_enter: Callable[[str], bool], gaps: ListingGaps | None
    ) -> Iterator[list[FileInfo]]:
        prefix_length = len(_split_prefix(path)[1])
        for objects in self._list_objects(path):
            # A key that ends in "/" is a directory marker, as consoles create them.
            batch = [
                _make_file_info(escape_name(item["Key"][prefix_length:]), item)
                for item in objects
                if not item["Key"].endswith("/")
            ]
            directories = {file.name[: file.name.rfind("/") + 1] for file in batch}
            skipped = tuple(name for name in directories if name and not should_enter(name))
            yield [file for file in batch if not file.name.startswith(skipped)]

    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        # With more concurrency, s3fs would request the size before the content.
        return self.client.cat_file(_validate_key(path), start=start, end=end, max_concurrency=1)

    async def read_async(self, path: str) -> bytes:
        return await self.client._cat_file(_validate_key(path), max_concurrency=1)

    def open_reader(self, path: str, size: int | None, read_ahead: bool) -> BinaryIO:
        if read_ahead:  # Without a size, s3fs pins the ETag, and so detects a replaced object.
            return self.client.open(_validate_key(path), "rb", block_size=READ_AHEAD_BYTES)
        return self.client.open(path, "rb", cache_type="none", size=size)

    @contextmanager
    def open_writer(self, path: str) -> Iterator[BinaryIO]:
        upload_id = uuid.uuid4().hex
        file = self.client.open(path, "wb", Metadata={_UPLOAD_ID_KEY: upload_id})
        with discard_on_error(file):
            yield file
            try:
                file.close()
            except Exception:
                # If the response to a multipart completion is lost, its retry finds no such upload.
                if not self._has_upload_id(path, upload_id):
                    raise

    def create_exclusive(self, path: str, data: bytes) -> None:
        self.client.pipe_file(path, data, mode="create")

    def classify_error(self, error: Exception) -> tuple[type[FovealError], str]:
        error_class, reason = super().classify_error(error)
        response = getattr(error.__cause__, "response", None) or {}
        if response.get("Error", {}).get("Code") == "InvalidObjectState":
            return ArchivedObjectError, "it is in an archive storage class; restore it to read it"
        if isinstance(error, _CREDENTIAL_ERRORS):
            return AccessDeniedError, reason
        if error_class is AccessDeniedError and self.client.anon:
            reason += (
                "; the request was anonymous. To read only the source anonymously, unset "
                "FSSPEC_S3_ANON and set anon in `source_options=`"
            )
        return error_class, reason

    def _head_object(self, path: str) -> Response:
        bucket, key, _ = self.client.split_path(_validate_key(path))
        return self.client.call_s3("head_object", Bucket=bucket, Key=key, **self.client.req_kw)

    def _has_upload_id(self, path: str, upload_id: str) -> bool:
        with suppress(Exception):
            metadata = self._head_object(path)["Metadata"]
            return upload_id in metadata.values()
        return False

    def _list_page(self, path: str, **parameters: object) -> Response:
        bucket, prefix = _split_prefix(path)
        parameters = {"Bucket": bucket, "Prefix": prefix} | self.client.req_kw | parameters
        return self.client.call_s3("list_objects_v2", **parameters)

    def _list_objects(self, path: str) -> Iterator[list[Response]]:
        """List ranges of keys concurrently. One request per directory is slow on a deep tree."""
        self.client.connect()
        parser_factory = self.client.session.get_component("response_parser_factory")
        parser_factory.set_parser_defaults(timestamp_parser=_parse_timestamp)
        page = self._list_page(path)
        yield page.get("Contents", [])
        if not page["IsTruncated"]:
            return
        last_key = page["Contents"][-1]["Key"] if page.get("Contents") else ""
        split_keys = [key for key in self._find_split_keys(path) if key > last_key]
        with ThreadPoolExecutor(_MAX_CONCURRENT_LISTINGS) as thread_pool:
            end_key_by_request = {
                thread_pool.submit(self._list_page, path, StartAfter=start): end
                for start, end in zip([last_key, *split_keys], [*split_keys, None], strict=True)
            }
            while end_key_by_request:
                for request in wait(end_key_by_request, return_when=FIRST_COMPLETED).done:
                    end_key, page = end_key_by_request.pop(request), request.result()
                    objects = page.get("Contents", [])
                    in_range = [item for item in objects if not end_key or item["Key"] <= end_key]
                    if page["IsTruncated"] and len(in_range) == len(objects):
                        token = page["NextContinuationToken"]
                        next_request = thread_pool.submit(
                            self._list_page, path, ContinuationToken=token
                        )
                        end_key_by_request[next_request] = end_key
                    yield in_range

    def _find_split_keys(self, path: str) -> list[str]:
        """Return a few evenly spaced directory prefixes, from the first level that has several."""
        prefixes = [_split_prefix(path)[1]]
        while len(prefixes) == 1:
            page = self._list_page(path, Prefix=prefixes[0], Delimiter="/")
            prefixes = sorted(item["Prefix"] for item in page.get("CommonPrefixes", []))
        step = ceil(len(prefixes) / _MAX_CONCURRENT_LISTINGS) or 1
        return prefixes[step::step]


def _split_prefix(path: str) -> tuple[str, str]:
    """Return the bucket of a directory, and its key prefix with a final "/"."""
    bucket, _, prefix = path.partition("://")[2].partition("/")
    return bucket, f"{prefix}/" if prefix else ""


def _validate_key(path: str) -> str:
    if "?versionId=" in path:
        raise DecodeError("s3fs cannot read a key that contains '?versionId='; rename the object")
    return path


def _make_file_info(name: str, item: Response) -> FileInfo:
    modified_time = item["LastModified"]
    stamp = hash_text(str(item.get("ETag") or modified_time))
    return FileInfo(name, item["Size"], stamp, modified_time.timestamp())


def _parse_timestamp(text: str) -> datetime:
    """Parse ISO 8601 directly: botocore's general parser is over half of a listing's CPU time."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:  # Headers use the HTTP date format.
        return parse_timestamp(text)

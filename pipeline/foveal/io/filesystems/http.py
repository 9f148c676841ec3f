"""Read access over HTTP. Unlike in fsspec, only status 404 or 410 means that a file is missing."""

import asyncio
import io
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, cast
from urllib.parse import quote

import aiohttp
from fsspec.asyn import sync
from yarl import URL

from foveal.errors import (
    AccessDeniedError,
    FovealError,
    InvalidInputError,
    NotFoundError,
    StorageUnavailableError,
)
from foveal.io.filesystems.base import FileInfo, hash_text
from foveal.io.filesystems.remote import READ_AHEAD_BYTES, RemoteFileSystem
from foveal.io.storage_options import StorageOptions

_ERROR_BY_STATUS = {
    401: AccessDeniedError,
    403: AccessDeniedError,
    404: NotFoundError,
    410: NotFoundError,
}
# The time limit of a response is `timeout` * (1 + Content-Length / this value).
_MIN_BYTES_PER_TIMEOUT = 1 << 20
_MAX_UNDECLARED_BYTES = 512 << 20


class HttpFileSystem(RemoteFileSystem):
    """Its only option is `timeout`, the seconds that a request may go without progress."""

    def __init__(self, server_url: str, options: StorageOptions) -> None:
        super().__init__(server_url, {"encoded": True, "get_client": _create_session})
        self._timeout_seconds = options.get("timeout", 120)

    @cached_property
    def client(self) -> Any:
        return self.create_client()

    def stat(self, path: str) -> FileInfo:
        # Some servers reject HEAD, or handle it differently, so its error is checked with GET.
        with suppress(aiohttp.ClientResponseError, aiohttp.ServerDisconnectedError):
            return sync(self.client.loop, self._request_headers, "HEAD", path)
        return sync(self.client.loop, self._request_headers, "GET", path)

    def is_directory(self, path: str) -> bool:
        return False

    def list_names(self, path: str) -> list[str]:
        raise InvalidInputError(f"cannot list {path}: HTTP has no directories; use a file list")

    def is_confirmed_missing(self, path: str) -> bool:
        return True

    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        return self.start_read(path)()[start:end]

    async def read_async(self, path: str) -> bytes:
        buffer = io.BytesIO()
        await self._download(path, buffer)
        return buffer.getvalue()

    def open_reader(self, path: str, size: int | None, read_ahead: bool) -> BinaryIO:
        size = size or self.stat(path).size
        if size > READ_AHEAD_BYTES and sync(self.client.loop, self._has_range_support, path):
            return self.client.open(
                _quote_url(path),
                "rb",
                size=size,
                block_size=READ_AHEAD_BYTES,
                timeout=self._make_timeout(self._get_transfer_seconds(2 * READ_AHEAD_BYTES)),
                headers=self._make_headers(),
            )
        file = cast(BinaryIO, SpooledTemporaryFile(READ_AHEAD_BYTES))  # noqa: SIM115
        sync(self.client.loop, self._download, path, file)
        file.seek(0)
        return file

    def classify_error(self, error: Exception) -> tuple[type[FovealError], str]:
        if isinstance(error, aiohttp.TooManyRedirects):
            return StorageUnavailableError, "too many redirects"
        if isinstance(error, aiohttp.ClientResponseError):
            error_class = _ERROR_BY_STATUS.get(error.status, StorageUnavailableError)
            return error_class, f"HTTP status {error.status} {error.message}"
        if isinstance(error, TimeoutError):
            return StorageUnavailableError, f"timed out (timeout {self._timeout_seconds:g} s)"
        return StorageUnavailableError, str(error) or type(error).__name__

    def _make_timeout(self, total_seconds: float | None = None) -> aiohttp.ClientTimeout:
        seconds = self._timeout_seconds
        return aiohttp.ClientTimeout(total_seconds, sock_connect=seconds, sock_read=seconds)

    def _make_headers(self) -> dict[str, str]:
        # The size and byte ranges of a compressed response would not be those of the file.
        return self.client.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}

    def _get_transfer_seconds(self, size: int) -> float:
        """Return the time limit for a body of `size` bytes, so that an infinite response fails."""
        return self._timeout_seconds * (1 + size / _MIN_BYTES_PER_TIMEOUT)

    async def _send_request(
        self, method: str, path: str, byte_range: str | None = None
    ) -> aiohttp.ClientResponse:
        session = await self.client.set_session()
        # `kwargs` holds the request options of the user's fsspec configuration.
        options = self.client.kwargs | {"timeout": self._make_timeout(), "raise_for_status": True}
        options["headers"] = self._make_headers()
        if byte_range:
            options["headers"]["Range"] = f"bytes={byte_range}"
        async with asyncio.timeout(self._timeout_seconds):
            return await session.request(method, URL(_quote_url(path), encoded=True), **options)

    async def _download(self, path: str, file: BinaryIO) -> None:
        async with await self._send_request("GET", path) as response:
            size = response.content_length or 0
            async with asyncio.timeout(self._get_transfer_seconds(size)):
                async for chunk in response.content.iter_any():
                    file.write(chunk)
                    if file.tell() > max(size, _MAX_UNDECLARED_BYTES):
                        raise OSError(f"the response is longer than {file.tell() >> 20} MiB")

    async def _has_range_support(self, path: str) -> bool:
        async with await self._send_request("GET", path, "0-0") as response:
            return response.status == HTTPStatus.PARTIAL_CONTENT

    async def _request_headers(self, method: str, path: str) -> FileInfo:
        async with await self._send_request(method, path) as response:
            headers = response.headers
            is_compressed = headers.get("Content-Encoding", "identity") != "identity"
            size = 0 if is_compressed else int(headers.get("Content-Length", 0))
            version = headers.get("ETag") or headers.get("Last-Modified", "")
            return FileInfo("", size, hash_text(version))


class _QuotingRequest(aiohttp.ClientRequest):
    """A request that also quotes the target of a redirect, as a browser does."""

    def __init__(self, method: str, url: URL, **options: Any) -> None:
        super().__init__(method, URL(_quote_url(str(url)), encoded=True), **options)


async def _create_session(**options: Any) -> aiohttp.ClientSession:
    # aiohttp's default quoting decodes escapes such as "%3A", which invalidates a signed URL.
    return aiohttp.ClientSession(
        request_class=_QuotingRequest, requote_redirect_url=False, **options
    )


def _quote_url(url: str) -> str:
    """Percent-encode only the characters that a request line cannot contain."""
    scheme, _, rest = url.partition("://")
    host, slash, target = rest.partition("/")
    ascii_host = host if host.isascii() else host.encode("idna").decode()
    quoted_target = quote(target, safe="%/:?#[]@!$&'()*+,;=", errors="surrogateescape")
    return f"{scheme}://{ascii_host}{slash}{quoted_target}"

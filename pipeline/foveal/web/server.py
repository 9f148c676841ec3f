"""Start-up of the HTTP server: its token, its socket and the address that it prints."""

import os
import re
import secrets
import socket
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from foveal.api.snapshot_cache import SnapshotCache
from foveal.errors import InvalidInputError, MissingExtraError
from foveal.io.location import PathLike
from foveal.io.storage_options import StorageOptions
from foveal.storage.locations import locate_index

_TOKEN_PATTERN = re.compile(r"[!-~]{16,}")
# A browser cannot open a wildcard address, so the printed URL has the loopback address instead.
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(
    location: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    storage_options: StorageOptions | None = None,
) -> None:
    """Serve the search page and the JSON API of an index until interrupted.

    Every client needs the token. The server prints its address to stderr, with the token if it
    generated one.

    Parameters
    ----------
    location
        The directory or URL of the index.
    host, port
        The address to listen on. Port 0 selects a free port.
    token
        A secret of at least 16 printable ASCII characters, which is never printed. The default is
        the environment variable FOVEAL_TOKEN, or else a random token.
    allow_hosts
        Further host names that clients may use, such as the name of a reverse proxy.
    storage_options
        fsspec options for the index. Source files are read with the stored options of the source.

    Examples
    --------
    >>> foveal.serve("photos.index", port=8000)
    Serving 1,200 items at http://127.0.0.1:8000/?token=3f9c... (Ctrl-C stops)
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise MissingExtraError("the search page", "serve")
    import uvicorn

    from foveal.web.access_control import AccessPolicy
    from foveal.web.app import create_app

    user_token = token or os.environ.get("FOVEAL_TOKEN")
    token = user_token or secrets.token_hex(24)
    if not _TOKEN_PATTERN.fullmatch(token):
        raise InvalidInputError("the token must be 16 or more ASCII characters, with no spaces")
    with _create_listener(host, port) as listener:
        snapshot_cache = SnapshotCache(locate_index(location, storage_options))
        policy = AccessPolicy(token, [host, socket.gethostname(), *allow_hosts])
        config = uvicorn.Config(
            create_app(snapshot_cache, policy),
            ws="none",
            log_level="warning",
            access_log=False,  # The log would contain `?token=`.
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        url = _format_url(host, listener.getsockname()[1], None if user_token else token)
        # This is not logged, because the user needs it even if logging is not configured.
        message = f"Serving {len(snapshot_cache.current.index):,} items at {url} (Ctrl-C stops)"
        print(message, file=sys.stderr, flush=True)
        uvicorn.Server(config).run([listener])


def _format_url(host: str, port: int, token: str | None) -> str:
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    return f"{url}?token={token}" if token else url


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; change `host=` or `port=`"
        ) from error
    # Accepted connections inherit this option. Without it, Nagle's algorithm delays each response
    # on a keep-alive connection by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

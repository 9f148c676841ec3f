"""A loopback HTTP server whose responses a test configures for each request target."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.collections import make_jpeg
from tests.support.services import LOOPBACK


@dataclass
class Route:
    """The response to one request target."""

    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    #: The status for HEAD requests, if it differs from `status`.
    head_status: int | None = None
    supports_ranges: bool = False
    #: None, "stalled headers", "stalled body" or "endless body".
    fault: str | None = None


class HttpServer(ThreadingHTTPServer):
    """Responds from `routes`, a `Route` for each literal request target, and records `requests`."""

    request_queue_size = 128

    def __init__(self):
        super().__init__((LOOPBACK, 0), _RequestHandler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.routes = {}
        #: The method, the target and the `Range` header of each request.
        self.requests = []
        self.stop_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception_info):
        self.stop()

    def stop(self):
        self.stop_event.set()
        self.shutdown()
        self.server_close()

    def add_images(self, image_count):
        """Add routes for the images `/0.jpg`, `/1.jpg` and so on."""
        self.routes |= {f"/{i}.jpg": Route(make_jpeg(i)) for i in range(image_count)}

    def list_urls(self):
        return [self.url + target for target in self.routes]


class _RequestHandler(BaseHTTPRequestHandler):
    def send_route(self):
        self.server.requests.append((self.command, self.path, self.headers["Range"]))
        route = self.server.routes.get(self.path, Route(status=404))
        if route.fault == "stalled headers":
            self.server.stop_event.wait()
            return
        status, body, headers = route.status, route.body, dict(route.headers)
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if byte_range and route.supports_ranges:
            start, last = map(int, byte_range.groups())
            status, body = 206, body[start : last + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(route.body)}"
        if route.fault != "endless body":
            headers["Content-Length"] = str(len(body))
        is_head_request = self.command == "HEAD"
        self.send_response((route.head_status or status) if is_head_request else status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if not is_head_request:
            with suppress(ConnectionError):
                self._send_body(body, route.fault)

    do_GET = do_HEAD = send_route  # noqa: N815

    def log_message(self, *arguments):
        """Suppress the request log, which is written to stderr by default."""

    def _send_body(self, body, fault):
        if fault == "stalled body":
            self.wfile.write(body[: len(body) // 2])
            self.server.stop_event.wait()
            return
        self.wfile.write(body)
        while fault == "endless body" and not self.server.stop_event.wait(0.1):
            self.wfile.write(body)

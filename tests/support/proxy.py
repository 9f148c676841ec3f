"""A loopback proxy in front of a test's S3 server, which delays requests and injects faults."""

import asyncio
import re
import threading
from contextlib import suppress

from tests.support.services import LOOPBACK

_REQUEST_LINE = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) (\S+) HTTP/1.1\r\n")
_DENIAL_BODY = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
_DENIAL_HEADERS = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
_BUFFER_BYTES = 1 << 20


class Proxy:
    """Forwards requests to the server on `port` after `delay_seconds` seconds.

    `requests` records the method and target of each request. `select_fault(method, target)`
    returns None, or the fault to inject:

    - "deny" answers with status 403 and does not forward the request.
    - "lose reply" forwards the request and closes the connection when the server reports success.
    - "ignore condition" removes the header `If-None-Match`.
    """

    def __init__(self, port, delay_seconds=0.0):
        self.delay_seconds = delay_seconds
        self.select_fault = lambda method, target: None
        self.requests = []
        self._server_port = port
        self._loop = asyncio.new_event_loop()
        start_server = asyncio.start_server(self._forward_connection, LOOPBACK)
        self._server = self._loop.run_until_complete(start_server)
        self.endpoint = f"http://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    async def _forward_connection(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(LOOPBACK, self._server_port)
        fault = None

        async def forward_responses():
            with suppress(OSError):
                while data := await server_reader.read(_BUFFER_BYTES):
                    if fault == "lose reply" and b"HTTP/1.1 200" in data:
                        break
                    client_writer.write(data)
                    await client_writer.drain()
            client_writer.close()

        response_task = asyncio.create_task(forward_responses())
        with suppress(OSError):
            while data := await client_reader.read(_BUFFER_BYTES):
                if request_line := _REQUEST_LINE.match(data):
                    method, target = request_line[1].decode(), request_line[2].decode()
                    self.requests.append((method, target))
                    fault = self.select_fault(method, target)
                    await asyncio.sleep(self.delay_seconds)
                if fault == "deny":
                    client_writer.write(_DENIAL_HEADERS % len(_DENIAL_BODY))
                    if method != "HEAD":
                        client_writer.write(_DENIAL_BODY)
                    break
                if fault == "ignore condition":
                    data = re.sub(rb"(?i)if-none-match: \*\r\n", b"", data)
                server_writer.write(data)
                await server_writer.drain()
        server_writer.close()
        await response_task

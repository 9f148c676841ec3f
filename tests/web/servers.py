"""A `foveal serve` subprocess, with an HTTP client for it."""

import http.client
import json
import os
import re
import signal
import sys
import tempfile
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode

from tests.support.command import FOVEAL_COMMAND
from tests.support.services import LOOPBACK, start_process, wait_until


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class ServerProcess:
    """Starts `foveal serve` on a free loopback port, and stops it at the end of a `with` block.

    `flags` are appended to the command, and `environment` is added to the environment variables.
    `command` replaces the whole command.
    """

    def __init__(self, index_location=None, *flags, environment=None, command=None):
        self._log_file = tempfile.TemporaryFile()  # noqa: SIM115
        command = command or [*FOVEAL_COMMAND, "serve", index_location, "--port", 0, *flags]
        environment = os.environ | {"FOVEAL_TOKEN": ""} | (environment or {})
        self.process = start_process(
            command, stdout=self._log_file, stderr=self._log_file, env=environment
        )
        wait_until(lambda: "Ctrl-C" in self.log or self.process.poll() is not None, 200)
        assert self.process.poll() is None, self.log
        match = re.search(r"http://\S+:(?P<port>\d+)/(\?token=(?P<token>\S+))?", self.log)
        self.printed_url, self.port = match[0], int(match["port"])
        self.base_url = f"http://{LOOPBACK}:{self.port}/"
        self.token = match["token"] or environment["FOVEAL_TOKEN"]

    @property
    def log(self):
        """The output so far, from both stdout and stderr."""
        return os.pread(self._log_file.fileno(), 1 << 20, 0).decode()

    @property
    def authorization_header(self):
        return {"Authorization": f"Bearer {self.token}"}

    def open_connection(self):
        return http.client.HTTPConnection(LOOPBACK, self.port, timeout=120)

    def send_request(self, path, body=None, headers=None, **parameters):
        """Send a GET, or with a `body` a POST. The default `headers` contain the token."""
        method = "GET" if body is None else "POST"
        headers = self.authorization_header if headers is None else headers
        with closing(self.open_connection()) as connection:
            connection.request(method, f"{path}?{urlencode(parameters)}", body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def fetch_json(self, path, body=None, **parameters):
        """Request /api/`path`, assert that the status is 200, and return the parsed body."""
        response = self.send_request(f"/api/{path}", body, **parameters)
        assert response.status == 200, response.body
        return response.json

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        with self._log_file:
            assert "Traceback" not in self.log, self.log


def make_python_command(index_location, **arguments):
    """Return a command that calls `foveal.serve` with `arguments`, without configuring logging."""
    script = (
        "import contextlib, foveal\n"
        "with contextlib.suppress(KeyboardInterrupt):\n"
        f"    foveal.serve({str(index_location)!r}, port=0, **{arguments!r})"
    )
    return [sys.executable, "-c", script]

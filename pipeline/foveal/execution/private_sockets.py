"""A Dask transport over Unix sockets in a directory that only its owner can enter.

Any client of a Dask scheduler or worker can run code as that process's user, and every user of a
machine can connect to a loopback TCP port. Addresses keep the form `protocol://host:port` that
Dask expects, and the port number is the name of the socket.

Run as a module, this starts a worker: the first argument is the directory, and the others are
those of `dask worker`.
"""

import logging
import os
import socket
import sys
from functools import partial
from typing import Any

from distributed.comm import tcp
from distributed.comm.addressing import parse_host_port
from distributed.comm.registry import backends
from tornado.iostream import IOStream, StreamClosedError
from tornado.netutil import bind_unix_socket
from tornado.tcpserver import TCPServer

from foveal.io.filesystems.base import hash_text


def register_protocol(directory: str) -> str:
    """Register the transport for `directory` in this process, and return its protocol name."""
    protocol = f"foveal{hash_text(directory):x}"
    backend: Any = tcp.TCPBackend()
    backend._connector_class = partial(_Connector, f"{protocol}://", directory)
    backend._listener_class = partial(_Listener, f"{protocol}://", directory)
    backends[protocol] = backend
    logging.getLogger(tcp.__name__).addFilter(_is_relevant_record)
    return protocol


def _is_relevant_record(record: logging.LogRecord) -> bool:
    """Hide Dask's failure to set TCP keep-alive options, which Unix sockets do not have."""
    return not str(record.msg).startswith("Could not set timeout")


class _Connector(tcp.TCPConnector):
    def __init__(self, prefix: str, directory: str) -> None:
        self.prefix, self._directory = prefix, directory

    async def connect(self, address: str, deserialize: bool = True, **options: Any) -> tcp.TCP:
        stream = IOStream(socket.socket(socket.AF_UNIX), max_buffer_size=tcp.MAX_BUFFER_SIZE)
        try:
            await stream.connect(os.path.join(self._directory, str(parse_host_port(address)[1])))
        except StreamClosedError as error:
            tcp.convert_stream_closed_error(self, error)
        return tcp.TCP(stream, f"{self.prefix}127.0.0.1:0", self.prefix + address, deserialize)


class _Listener(tcp.TCPListener):
    encrypted = True  # It satisfies `require-encryption`, since no other user can read it.

    def __init__(self, prefix: str, directory: str, *arguments: Any, **options: Any) -> None:
        self.prefix, self._directory = prefix, directory
        super().__init__(*arguments, **options)

    async def start(self) -> None:
        # Each process of the cluster has one listener, so its process id is a unique port.
        self.bound_address = self.ip, os.getpid()
        self.tcp_server = TCPServer(max_buffer_size=int(tcp.MAX_BUFFER_SIZE))
        self.tcp_server.handle_stream = self._accept_stream
        path = os.path.join(self._directory, str(os.getpid()))
        self.tcp_server.add_socket(bind_unix_socket(path, backlog=socket.SOMAXCONN))

    async def _accept_stream(self, stream: IOStream, address: object) -> None:
        comm = tcp.TCP(stream, self.listen_address, f"{self.prefix}127.0.0.1:0", self.deserialize)
        comm.allow_offload = self.allow_offload
        try:
            await self.on_connection(comm)
        except tcp.CommClosedError:
            return
        await self.comm_handler(comm)


if __name__ == "__main__":
    from distributed.cli.dask_worker import main

    main(["--protocol", register_protocol(sys.argv[1]), *sys.argv[2:]])

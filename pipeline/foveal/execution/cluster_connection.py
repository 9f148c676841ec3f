"""The connection to a Dask scheduler, and the monitoring of its workers."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

from distributed import Client, Scheduler

import foveal
from foveal.errors import ClusterError, InvalidInputError
from foveal.progress import logger

RERUN_ADVICE = "finished work is kept, so rerun the command"
_DECODER_PACKAGES = "pillow", "opencv-python-headless", "av"
_MIN_CONNECT_SECONDS, _MAX_CONNECT_SECONDS = 1, 30
_STARTUP_POLL_SECONDS = 0.02


def connect_to_scheduler(address: str, wait_seconds: float) -> Client:
    """Return a client of the scheduler at `address`, or raise ClusterError in bounded time."""
    timeout = min(max(wait_seconds, _MIN_CONNECT_SECONDS), _MAX_CONNECT_SECONDS)
    client_future = concurrent.futures.Future[Client]()

    def create_client() -> None:
        try:
            client_future.set_result(Client(address, timeout=timeout, set_as_default=False))
        except Exception as error:
            client_future.set_exception(error)

    # Dask's timeout does not cover a server that accepts the connection and never answers.
    threading.Thread(target=create_client, daemon=True).start()
    if not concurrent.futures.wait([client_future], timeout + 1).done:
        raise ClusterError(
            f"cannot connect to a Dask scheduler at {address}: no handshake within {timeout:g} s; "
            "check that `scheduler=` has the scheduler's port (8786), not the dashboard's (8787)"
        )
    if error := client_future.exception():
        reason = " ".join(str(error.__cause__ or error).split())
        raise ClusterError(f"cannot connect to a Dask scheduler at {address}: {reason}") from error
    return client_future.result()


class ClusterConnection:
    """A client that raises once its cluster has had no workers for `wait_seconds`.

    `poll_callback` is called at each poll. The embedded cluster replaces dead workers in it.
    """

    def __init__(
        self, client: Client, wait_seconds: float, poll_callback: Callable[[], None] = lambda: None
    ) -> None:
        self.client, self._wait_seconds, self._poll_callback = client, wait_seconds, poll_callback
        self._last_worker_seen_time = self._last_poll_time = time.monotonic()
        self.worker_count, self.slot_count = 0, 1

    def reset_worker_timeout(self) -> None:
        """Restart the timeout, since an adaptive cluster has no workers while it has no tasks."""
        self._last_worker_seen_time = time.monotonic()

    def poll_workers(self, min_interval_seconds: float = 0) -> None:
        """Update the worker and slot counts, at most once per `min_interval_seconds`."""
        if time.monotonic() - self._last_poll_time < min_interval_seconds:
            return
        self._poll_callback()
        with self.translate_connection_errors():
            thread_counts = self.client.nthreads()
        self._last_poll_time, self.worker_count = time.monotonic(), len(thread_counts)
        if thread_counts:
            self.reset_worker_timeout()
            self.slot_count = sum(thread_counts.values())
        elif self._last_poll_time - self._last_worker_seen_time > self._wait_seconds:
            raise ClusterError(
                f"the cluster has had no workers for {self._wait_seconds:g} s; start some with "
                "`dask worker ADDRESS`, or raise `wait=`"
            )

    def wait_for_workers(self, worker_count: int) -> None:
        """Block until at least `worker_count` workers have joined."""
        self.poll_workers()
        while self.worker_count < worker_count:
            time.sleep(_STARTUP_POLL_SECONDS)
            self.poll_workers()

    def validate_cluster(self) -> None:
        """Wait for a first worker, and check that the workers have Foveal and equal decoders."""
        self.poll_workers()
        if not self.worker_count:
            logger.info("Waiting for the cluster's first worker")
            # An adaptive cluster starts a worker only when a task is waiting.
            with self.translate_connection_errors():
                request = self.client.submit(int, pure=False)
            self.wait_for_workers(1)
            del request
        client_versions = _get_decoder_versions()
        with self.translate_connection_errors():
            versions_by_worker = self.client.run(_get_decoder_versions, on_error="return")
        for worker, versions in versions_by_worker.items():
            # Dask returns a failure to unpickle the function as the base class Exception.
            if isinstance(versions, Exception) and "foveal" in str(versions):
                raise InvalidInputError(
                    f"install Foveal {foveal.__version__} on {worker}: {versions}"
                )
            if isinstance(versions, str) and versions != client_versions:
                logger.warning(
                    "%s has %s, but the client has %s", worker, versions, client_versions
                )
        with suppress(Exception):  # The link is optional, and the job reports a broken scheduler.
            if self.client.run_on_scheduler(_has_dashboard):
                logger.info("Dask dashboard: %s", self.client.dashboard_link)

    def validate_connected(self) -> None:
        """Raise ClusterError if the client has lost its scheduler."""
        with self.translate_connection_errors():
            if self.client.status != "running":
                raise ConnectionError

    @contextmanager
    def translate_connection_errors(self) -> Iterator[None]:
        """Convert Dask's exceptions for a lost scheduler to ClusterError."""
        try:
            yield
        except (OSError, concurrent.futures.CancelledError) as error:
            raise ClusterError(f"lost the connection to the scheduler; {RERUN_ADVICE}") from error


def _has_dashboard(dask_scheduler: Scheduler) -> bool:
    # Dask advertises a dashboard link even with `--no-dashboard` or without Bokeh.
    return bool(dask_scheduler.http_application.applications)


def _get_decoder_versions() -> str:
    return ", ".join(f"{package} {version(package)}" for package in _DECODER_PACKAGES)

"""Execution on a Dask cluster, with an error wherever Dask would block indefinitely."""

import asyncio
import concurrent.futures
import os
import queue
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any
from uuid import uuid4

import dask
import distributed

import foveal
from foveal.errors import ClusterError, InvalidInputError, StorageUnavailableError
from foveal.execution.cluster_connection import RERUN_ADVICE, ClusterConnection
from foveal.execution.executor import Executor, Future, Result, Stage
from foveal.execution.isolation import run_isolated
from foveal.io.filesystems.local import has_entries
from foveal.progress import logger

_POLL_INTERVAL_SECONDS = 1.0
_MAX_WORKER_DEATHS = 10
_STORAGE_RETRY_DELAYS_SECONDS = 3, 12


class DaskExecutor(Executor):
    """Submits tasks through `connection`. Each checks that its worker sees `required_paths`."""

    def __init__(self, connection: ClusterConnection, required_paths: Sequence[str] = ()) -> None:
        self._connection, self._required_paths = connection, required_paths
        self._task_numbers, self._worker_death_count = count(), 0
        self._retry_counts: dict[object, int] = {}
        self._backoff_step = 0  # The retry delays since a retried task last succeeded.
        self._annotations = _make_span_annotations("foveal")

    @property
    def slot_count(self) -> int:
        return self._connection.slot_count

    def submit(self, task: Callable[..., Result], *inputs: Future[Any]) -> Future[Result]:
        self._connection.validate_connected()
        with dask.annotate(**self._annotations):
            handle = self._connection.client.submit(
                partial(_run_task, foveal.__version__, self._required_paths, task),
                *(future.handle for future in inputs),
                key=f"{_get_task_name(task)}-{uuid4().hex}",
                priority=-next(self._task_numbers),
            )
        return Future(handle)

    def _iterate_completed(
        self, futures: Iterable[Future[Result]], stage: Stage | None, in_order: bool
    ) -> Iterator[tuple[int, Future[Result]]]:
        """Submit tasks as slots become free, retry failed ones, and yield those that succeed."""
        if stage:
            self._annotations = _make_span_annotations("foveal", stage.title)
        completions = distributed.as_completed(loop=self._connection.client.loop)
        unsubmitted = enumerate(futures)
        running: dict[distributed.Future, int] = {}
        # With `in_order`, a task stays here until all earlier ones have been yielded.
        succeeded: dict[int, distributed.Future] = {}
        next_number = 0
        while True:
            if not running:
                self._connection.reset_worker_timeout()
            free_count = 2 * self.slot_count + 2 - len(running) - len(succeeded)
            for number, future in islice(unsubmitted, max(0, free_count)):
                running[future.handle] = number
                completions.add(future.handle)
            if not running:
                return
            self._connection.poll_workers(_POLL_INTERVAL_SECONDS)
            try:
                handle = completions.queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            if handle.status != "finished":
                self._retry_or_raise(handle)
                completions.add(handle)
                continue
            if self._retry_counts.pop(handle.key, 0):
                self._backoff_step = 0
            if not in_order:
                yield running.pop(handle), Future(handle)
                continue
            succeeded[running.pop(handle)] = handle
            while next_number in succeeded:
                yield next_number, Future(succeeded.pop(next_number))
                next_number += 1

    def _retry_or_raise(self, handle: distributed.Future) -> None:
        if handle.status == "cancelled":
            raise ClusterError(f"the scheduler dropped a task or has stopped; {RERUN_ADVICE}")
        if handle.status != "error":  # Its worker died, and the scheduler is recomputing it.
            return
        error = handle.exception()
        if isinstance(error, ImportError):
            raise InvalidInputError(
                f"a worker or the scheduler lacks a package: {error}"
            ) from error
        if isinstance(error, distributed.KilledWorker):
            # Dask raises this for every task assigned to a dead worker, even an unstarted one.
            self._worker_death_count += 1
            if self._worker_death_count > _MAX_WORKER_DEATHS:
                raise ClusterError(
                    f"workers keep dying, possibly for lack of memory; {RERUN_ADVICE}"
                ) from error
        else:
            retry_count = self._retry_counts.get(handle.key, 0)
            delays = _STORAGE_RETRY_DELAYS_SECONDS[retry_count:]
            if not (isinstance(error, StorageUnavailableError) and delays):
                raise error
            self._retry_counts[handle.key] = retry_count + 1
            # The tasks that fail in one outage share each delay.
            if retry_count >= self._backoff_step:
                self._backoff_step += 1
                logger.warning("Retrying in %d s: %s", delays[0], error)
                time.sleep(delays[0])
        handle.retry()

    def _fetch_result(self, future: Future[Result]) -> Result:
        # `Future.result` would block forever if the result's worker died and no other joined.
        client: Any = self._connection.client
        while True:
            request = asyncio.run_coroutine_threadsafe(
                _gather_result(client, future.handle), client.loop.asyncio_loop
            )
            while not concurrent.futures.wait([request], _POLL_INTERVAL_SECONDS).done:
                self._connection.poll_workers()
            if future.handle.status not in ("error", "cancelled"):
                with self._connection.translate_connection_errors():
                    return request.result()
            self.wait([future])


async def _gather_result(client: distributed.Client, handle: distributed.Future) -> Any:
    return await client.gather(handle, asynchronous=True)


def _make_span_annotations(*tags: str) -> dict[str, Any]:
    """Return the annotations that put tasks into a new span on the dashboard."""
    with distributed.span(*tags):
        return dask.get_annotations()


def _get_task_name(task: Callable[..., Any]) -> str:
    """Return the name of the function inside any `partial` and `run_isolated` wrappers."""
    if not isinstance(task, partial):
        return task.__name__.strip("_")
    return _get_task_name(task.args[0] if task.func is run_isolated else task.func)


def _run_task(
    client_version: str, required_paths: Sequence[str], task: Callable[..., Any], *inputs: Any
) -> Any:
    """Validate this worker and run `task`. Every task validates, since workers join at any time."""
    worker = f"the worker on {socket.gethostname()}"
    if foveal.__version__ != client_version:
        raise InvalidInputError(
            f"{worker} has Foveal {foveal.__version__}; install {client_version} there"
        )
    for path in required_paths:
        if not (os.path.isfile(path) or has_entries(path)):
            raise InvalidInputError(
                f"{worker} cannot see {path}; mount it at that path on every worker, or use S3"
            )
    return task(*inputs)

"""A cluster for one command: a scheduler in this process, and one worker process for each CPU.

The workers are started with `subprocess`. Those of `LocalCluster` would import the caller's script
again, and each would need a nanny process.
"""

import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from foveal import execution
from foveal.errors import ClusterError
from foveal.execution.isolation import SINGLE_THREAD_ENVIRONMENT, stop_idle_subprocesses

if TYPE_CHECKING:
    from foveal.execution.cluster_connection import ClusterConnection

_LOOPBACK_ADDRESS = "127.0.0.1"
_STARTUP_TIMEOUT_SECONDS = 120
_MAX_RESTARTS_PER_WORKER = 10
# The path of a Unix socket is limited to about 100 bytes.
_MAX_TEMPORARY_DIRECTORY_BYTES = 64
_DASK_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.scheduler.active-memory-manager.interval": "10s",
    "distributed.scheduler.work-stealing-interval": "100ms",  # An attempt to steal often fails.
    "distributed.scheduler.worker-ttl": None,
    # Dask always starts HTTP servers. Without routes, they expose no data to other users.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
_DASK_SETTINGS_LOCK = threading.Lock()


class _WorkerProcesses:
    """Worker processes that keep their sockets and their scratch files in `directory`."""

    def __init__(self, worker_count: int, directory: str) -> None:
        self.scheduler_file = os.path.join(directory, "scheduler.json")
        self._command = [
            *(sys.executable, "-P", "-m", "foveal.execution.private_sockets", directory),
            *("--scheduler-file", self.scheduler_file, "--local-directory", directory),
            *(
                "--host",
                _LOOPBACK_ADDRESS,
                "--dashboard-address",
                f"{_LOOPBACK_ADDRESS}:0",
                "--no-dashboard",
            ),
            *("--nthreads", "1", "--no-nanny", "--memory-limit", "0"),
            *("--death-timeout", str(_STARTUP_TIMEOUT_SECONDS)),
        ]
        settings = _DASK_SETTINGS | {"logging.distributed": "critical"}
        self._environment = os.environ | SINGLE_THREAD_ENVIRONMENT
        self._environment |= {
            f"DASK_{key.upper().replace('.', '__')}": str(value) for key, value in settings.items()
        }
        self._environment.pop("DASK_SCHEDULER_ADDRESS", None)
        self._processes = [self._start_process() for _ in range(worker_count)]
        self._remaining_restarts = _MAX_RESTARTS_PER_WORKER * worker_count

    def replace_dead_workers(self) -> None:
        for index, process in enumerate(self._processes):
            if process.poll() is not None:
                if not self._remaining_restarts:
                    raise ClusterError(
                        "workers keep dying, possibly for lack of memory; lower `workers=`"
                    )
                self._remaining_restarts -= 1
                self._processes[index] = self._start_process()

    def kill_workers(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()

    def _start_process(self) -> subprocess.Popen:
        return subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )


@contextmanager
def start_embedded_cluster(worker_count: int) -> Iterator["ClusterConnection"]:
    """Run a cluster that only this user can connect to, for the duration of a `with` block."""
    with ExitStack() as stack:
        is_too_long = len(os.fsencode(tempfile.gettempdir())) > _MAX_TEMPORARY_DIRECTORY_BYTES
        directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="foveal-", dir="/tmp" if is_too_long else None)
        )
        workers = _WorkerProcesses(worker_count, directory)
        stack.callback(workers.kill_workers)

        # Imported only now, so that the workers import Dask while this process does.
        import dask
        from distributed import Client, LocalCluster

        # It reports messages that were not sent to stopped workers, after `silence_logs` ends.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        # Dask's settings are global, so they are changed only while the scheduler starts.
        settings = _DASK_SETTINGS | {"temporary-directory": directory}
        with _DASK_SETTINGS_LOCK, dask.config.set(settings):
            cluster = LocalCluster(
                n_workers=0,
                host=_LOOPBACK_ADDRESS,
                protocol=execution.private_sockets.register_protocol(directory),
                dashboard_address=f"{_LOOPBACK_ADDRESS}:0",
                scheduler_kwargs={"scheduler_file": workers.scheduler_file, "dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        stack.callback(workers.kill_workers)  # The scheduler would otherwise wait for them.
        connection = execution.cluster_connection.ClusterConnection(
            client, _STARTUP_TIMEOUT_SECONDS, workers.replace_dead_workers
        )
        connection.wait_for_workers(worker_count)
        yield connection
        with suppress(OSError):
            client.run(stop_idle_subprocesses, on_error="ignore")

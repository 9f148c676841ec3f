"""The choice of where a job runs: inline, on an embedded cluster, or on the user's cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from foveal import execution
from foveal.errors import InvalidInputError, validate_minimum
from foveal.execution.executor import Executor
from foveal.io.location import Location

if TYPE_CHECKING:
    from distributed import Client

    from foveal.execution.cluster_connection import ClusterConnection

#: The type of the public `client` parameter: a Dask client, or the value of `computing`.
AnyClient: TypeAlias = "Client | ExecutionContext | None"
DEFAULT_WAIT_SECONDS = 30.0
# Below this CPU time, inline execution is faster than starting and using a cluster.
_MIN_CLUSTER_CPU_SECONDS = 4.0


class ExecutionContext:
    """Connects to a cluster when a job first needs one, and stays connected until `close`."""

    def __init__(
        self, workers: int | None, scheduler: str | None, client: "Client | None", wait: float
    ) -> None:
        if sum(choice is not None for choice in (workers, scheduler, client)) > 1:
            raise InvalidInputError("give only one of `workers=`, `scheduler=` and `client=`")
        validate_minimum("workers", 1 if workers is None else workers, 1)
        validate_minimum("wait", wait, 0)
        if workers is None and client is None:
            scheduler = scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
        self._worker_count, self._scheduler, self._client = workers, scheduler, client
        self._wait_seconds = wait
        self._connection: ClusterConnection | None = None
        self._exit_stack = ExitStack()

    def get_executor(self, estimated_cpu_seconds: float, *required_locations: Location) -> Executor:
        """Return the executor for a job.

        It is inline if no cluster is configured or running and either `estimated_cpu_seconds` is
        below 4 or only one CPU is available. Otherwise it is a Dask executor, whose workers must
        be able to read `required_locations`.
        """
        has_cluster = self._worker_count or self._scheduler or self._client or self._connection
        is_short = estimated_cpu_seconds < _MIN_CLUSTER_CPU_SECONDS
        if not has_cluster and (is_short or _get_cpu_count() == 1):
            return Executor()
        self._connection = self._connection or self._connect_to_cluster()
        paths = [location.path for location in required_locations if location.is_local]
        return execution.dask_executor.DaskExecutor(self._connection, paths)

    def close(self) -> None:
        self._connection = None
        self._exit_stack.close()

    def _connect_to_cluster(self) -> "ClusterConnection":
        enter_context, client = self._exit_stack.enter_context, self._client
        if self._scheduler:
            connect = execution.cluster_connection.connect_to_scheduler
            client = enter_context(connect(self._scheduler, self._wait_seconds))
        if client is None:
            worker_count = self._worker_count or _get_cpu_count()
            return enter_context(execution.embedded_cluster.start_embedded_cluster(worker_count))
        connection = execution.cluster_connection.ClusterConnection(client, self._wait_seconds)
        connection.validate_cluster()
        return connection


@contextmanager
def computing(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> Iterator[ExecutionContext]:
    """Share one cluster among several calls.

    Every function that runs a job takes these four parameters. With none of them, a short job runs
    in this process, and a longer one on an embedded cluster with one worker for each CPU.

    Parameters
    ----------
    workers
        The number of worker processes of an embedded cluster.
    scheduler
        The address of a running Dask scheduler. The default is `DASK_SCHEDULER_ADDRESS`.
    client
        A `distributed.Client`, or the value of an enclosing `computing`.
    wait
        The seconds that the cluster may have no workers before a job fails.

    Examples
    --------
    >>> with foveal.computing(workers=2) as cluster:
    ...     index.train("scenes", client=cluster)
    ...     scores = index.score("scenes", client=cluster)
    """
    if isinstance(client, ExecutionContext) and workers is None and scheduler is None:
        yield client
        return
    context = ExecutionContext(workers, scheduler, client, wait)  # type: ignore[arg-type]
    try:
        yield context
    finally:
        context.close()


def _get_cpu_count() -> int:
    from dask.system import CPU_COUNT  # Dask is slow to import, and short jobs do not need it.

    return CPU_COUNT  # It respects the CPU affinity and a container's quota.

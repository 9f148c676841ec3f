"""The executor interface, and its inline implementation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from foveal.progress import track_progress

Result = TypeVar("Result")
Argument = TypeVar("Argument")


@dataclass(frozen=True, eq=False)
class Future(Generic[Result]):
    """The handle of a submitted task. Only the executor that made it reads `handle`."""

    handle: Any


class Stage(NamedTuple):
    """A group of tasks, as the progress line and the Dask dashboard show it."""

    title: str
    unit: str
    #: The number of units that each task completes, in the order of submission.
    task_sizes: Sequence[int]


class Executor:
    """Runs each task synchronously in the calling process. `DaskExecutor` overrides that.

    The methods that take `futures` consume that iterable only as fast as tasks finish. Pass a
    generator that submits the tasks, and the number of pending tasks stays bounded.
    """

    @property
    def slot_count(self) -> int:
        """The number of tasks that run at the same time."""
        return 1

    def submit(self, task: Callable[..., Result], *inputs: Future[Any]) -> Future[Result]:
        """Call `task` with the results of `inputs`. Bind other arguments with `partial`."""
        return Future(task(*(future.handle for future in inputs)))

    def map(
        self,
        task: Callable[[Argument], Result],
        arguments: Iterable[Argument],
        stage: Stage | None = None,
    ) -> list[Result]:
        """Call `task` with each of `arguments`, and return all results in that order."""
        futures = (self.submit(partial(task, argument)) for argument in arguments)
        completed = self._track_stage(futures, stage, in_order=False)
        results = {number: self._fetch_result(future) for number, future in completed}
        return [results[number] for number in range(len(results))]

    def iterate_results(
        self, futures: Iterable[Future[Result]], stage: Stage | None = None
    ) -> Iterator[Result]:
        """Yield the results in order, with only a few in memory at a time."""
        for _, future in self._track_stage(futures, stage, in_order=True):
            yield self._fetch_result(future)

    def get_result(self, future: Future[Result]) -> Result:
        [result] = self.iterate_results([future])
        return result

    def wait(self, futures: Iterable[Future[Any]], stage: Stage | None = None) -> None:
        """Wait for tasks to succeed, and leave their results on the workers."""
        for _ in self._track_stage(futures, stage, in_order=False):
            pass

    def reduce(
        self,
        combine: Callable[..., Result],
        futures: Iterable[Future[Result]],
        stage: Stage | None = None,
        fan_in: int = 8,
    ) -> Future[Result]:
        """Combine the results in order, in a tree with `fan_in` inputs per call."""
        levels: list[list[Future[Result]]] = [[]]
        for _, future in self._track_stage(futures, stage, in_order=True):
            levels[0].append(future)
            for depth, level in enumerate(levels):
                if len(level) == fan_in:
                    if depth + 1 == len(levels):
                        levels.append([])
                    levels[depth + 1].append(self.submit(combine, *level))
                    level.clear()
        return self.submit(combine, *(future for level in reversed(levels) for future in level))

    def _track_stage(
        self, futures: Iterable[Future[Result]], stage: Stage | None, in_order: bool
    ) -> Iterator[tuple[int, Future[Result]]]:
        """Yield the number and the future of each task that succeeds, and report the progress."""
        completed = self._iterate_completed(futures, stage, in_order)
        if stage is None:
            yield from completed
            return
        with track_progress(stage.title, sum(stage.task_sizes), stage.unit) as update_progress:
            for number, future in completed:
                update_progress(stage.task_sizes[number])
                yield number, future

    def _iterate_completed(
        self, futures: Iterable[Future[Result]], stage: Stage | None, in_order: bool
    ) -> Iterator[tuple[int, Future[Result]]]:
        return enumerate(futures)

    def _fetch_result(self, future: Future[Result]) -> Result:
        return future.handle

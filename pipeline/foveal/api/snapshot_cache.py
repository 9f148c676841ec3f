"""The newest snapshot of an index, kept in memory for a long-running reader such as the server."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.api.index import Index
from foveal.io.location import Location
from foveal.progress import logger
from foveal.reports.overview import INFRASTRUCTURE_ERRORS, group_duplicates
from foveal.storage.snapshot import Snapshot

Result = TypeVar("Result")
_MAX_RANKED_ITEMS = 1000


class ConceptRanking(NamedTuple):
    """The snapshot ordinals of a concept's most probable items, by descending probability."""

    positions: np.ndarray
    probabilities: np.ndarray


class LoadedSnapshot:
    """A snapshot whose descriptors are loaded. Slow results are computed once, each in a thread."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.index = Index(snapshot)
        self.gallery, self.info = self.index.gallery, self.index.info()
        self.positions_sorted_by_id = pc.sort_indices(self.gallery.items["id"]).to_numpy()
        if len(snapshot):  # This search loads the descriptors before the first request.
            self.index.search(id=self.gallery.items["id"][0].as_py(), k=1)
        self._future_by_key: dict[str, Future] = {}
        self._lock = threading.Lock()

    def find_duplicates(self) -> Future[pa.ListArray]:
        """Return a future for the duplicate groups, in the form of `group_duplicates`."""
        return self._compute_once("duplicates", lambda: group_duplicates(self.index.duplicates()))

    def rank_concepts(self, model: str) -> Future[dict[str, ConceptRanking]]:
        """Return a future for the ranking of each concept of `model`. Ties are ordered by id."""

        def rank_items(concept: str) -> ConceptRanking:
            probabilities = self.index.search_engine.compute_probabilities(concept, model)
            order = np.argsort(-probabilities[self.positions_sorted_by_id], kind="stable")
            positions = self.positions_sorted_by_id[order[:_MAX_RANKED_ITEMS]]
            return ConceptRanking(positions, probabilities[positions])

        names = self.info["models"][model] if len(self.index) else ()
        key = f"model {model}"
        return self._compute_once(key, lambda: {name: rank_items(name) for name in names})

    def _compute_once(self, key: str, compute: Callable[[], Result]) -> Future[Result]:
        def resolve_future(future: Future[Result]) -> None:
            try:
                future.set_result(compute())
            except Exception as error:
                if isinstance(error, INFRASTRUCTURE_ERRORS):  # The next request retries.
                    with self._lock:
                        del self._future_by_key[key]
                future.set_exception(error)

        with self._lock:
            if key not in self._future_by_key:
                future = self._future_by_key[key] = Future()
                # A running future cannot be canceled, so no request can cancel it for the others.
                future.set_running_or_notify_cancel()
                threading.Thread(target=resolve_future, args=[future], daemon=True).start()
            return self._future_by_key[key]


class SnapshotCache:
    """Holds the newest snapshot of the index at `root` in `current`.

    `current` is replaced only after the next snapshot is loaded. Read it once for each request,
    so that the request sees one snapshot.
    """

    def __init__(self, root: Location) -> None:
        self._root = root
        self.current = LoadedSnapshot(Snapshot.from_location(root))

    def refresh_snapshot(self) -> None:
        """Load the newest snapshot, unless it is the current one."""
        newest = Snapshot.from_location(self._root)
        if newest.manifest.commit_id != self.current.index.stored_snapshot.manifest.commit_id:
            self.current = LoadedSnapshot(newest)
            logger.info("Loaded snapshot %d", newest.manifest.number)

    @contextmanager
    def refresh_periodically(self, interval_seconds: float) -> Iterator[None]:
        """Within a `with` block, call `refresh_snapshot` in a thread every `interval_seconds`.

        After a failure, the current snapshot stays in use. A repeated error is logged only once.
        """
        stop_event = threading.Event()

        def poll_index() -> None:
            last_message = None
            while not stop_event.wait(interval_seconds):
                try:
                    self.refresh_snapshot()
                    last_message = None
                except Exception as error:
                    if str(error) != last_message:
                        number = self.current.index.snapshot
                        logger.warning("Refresh failed; keeping snapshot %d: %s", number, error)
                    last_message = str(error)

        threading.Thread(target=poll_index, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

"""The demo: indexing, neighbors, concepts and a report in one call."""

import posixpath
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from foveal.api import indexing
from foveal.api.index import open as open_index
from foveal.execution.context import DEFAULT_WAIT_SECONDS, AnyClient, computing
from foveal.io.location import Location, PathLike
from foveal.workflows.demo_directory import DEFAULT_DIRECTORY_NAME, MODEL_NAME, DemoDirectory

if TYPE_CHECKING:
    from foveal.concepts.training import TrainingReport

_SEARCH_RESULT_COUNT = 5


class DemoReport(TypedDict):
    #: The locations of the outputs.
    index: str
    neighbors: str
    scores: NotRequired[str]
    report: str
    #: The fields of the IndexReport, and the result of `Index.train`.
    indexed: dict[str, Any]
    model: NotRequired["TrainingReport"]
    #: The id of one item, and the rows of a search for it.
    query: str
    nearest: list[dict[str, object]]


def demo(
    folder: PathLike | None = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> DemoReport:
    """Index a directory, find every item's neighbors, train and score concepts, and write a report.

    Each subdirectory is a concept. With fewer than two, training and scoring are skipped.

    Parameters
    ----------
    folder
        A directory of images and videos. By default, sample images are written to `out/photos`.
    out
        The directory for the index and the results. It must be new, empty, or that of an earlier
        demo of the same `folder`. The default is `foveal-demo`, or `foveal-demo-NAME` for a
        `folder` named NAME.
    workers, scheduler, client, wait
        Where the job runs; see `computing`.

    Returns
    -------
    dict
        The locations `index`, `neighbors`, `scores` and `report`, the reports `indexed` and
        `model`, and the items `nearest` to the item `query`.

    Examples
    --------
    >>> foveal.demo()["report"]
    '/home/user/foveal-demo/report.html'
    """
    images = None if folder is None else Location.from_string(folder)
    default_out = f"{DEFAULT_DIRECTORY_NAME}-{images.name}" if images else DEFAULT_DIRECTORY_NAME
    directory = DemoDirectory(Location.from_string(out or default_out), images)
    neighbors_path, scores_path = directory.tables["neighbors"].path, directory.tables["score"].path
    with (
        computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution,
        directory.prepare(),
    ):
        start_time = time.monotonic()
        index_report = indexing.index(directory.source.path, directory.index.path, client=execution)
        step = {"step": "index", "seconds": time.monotonic() - start_time} | asdict(index_report)
        index = open_index(directory.index.path)
        index.neighbors(out=neighbors_path, client=execution)
        items = index.table(["id", "file"])
        query_id = items["id"][len(items) // 2].as_py()
        result = DemoReport(
            index=directory.index.path,
            indexed=asdict(index_report),
            neighbors=neighbors_path,
            report=directory.report.path,
            query=query_id,
            nearest=index.search(id=query_id, k=_SEARCH_RESULT_COUNT).to_pylist(),
        )
        subdirectories = set(map(posixpath.dirname, items["file"].to_pylist())) - {""}
        if len(subdirectories) > 1:
            result["model"] = index.train(MODEL_NAME, client=execution)
            index.score(MODEL_NAME, out=scores_path, client=execution)
            result["scores"] = scores_path
        index.report(directory.report.path, steps=[step], client=execution)
    return result

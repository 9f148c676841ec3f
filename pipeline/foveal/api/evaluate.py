"""The papers' evaluation protocols, run on your labeled data.

Each function returns a dictionary that can be serialized as JSON. `foveal.computing` describes the
parameters `workers`, `scheduler`, `client` and `wait`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from foveal import evaluation, extraction, reports
from foveal.api.index import Index, Weights
from foveal.errors import validate_minimum
from foveal.execution.context import DEFAULT_WAIT_SECONDS, AnyClient, computing
from foveal.io.location import Location, PathLike

if TYPE_CHECKING:
    from foveal.concepts.training_data import LabelSource
    from foveal.evaluation.classification import ClassificationReport
    from foveal.evaluation.concepts import ConceptsReport
    from foveal.evaluation.retrieval import RetrievalReport
    from foveal.evaluation.saliency import SaliencyScores
    from foveal.reports.pages import Page


def retrieval(
    index: Index,
    labels: LabelSource = None,
    *,
    k: Sequence[int] = (12,),
    classes: Sequence[str] | None = None,
    within: bool = False,
    queries: int | None = None,
    weights: Weights = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> RetrievalReport:
    """Search with each labeled item, and count the items that share a label with it as relevant.

    Parameters
    ----------
    index
        The index to search.
    labels
        A label file or an Arrow table of labels. By default, an item's label is its directory.
    k
        The depths at which to measure the rankings.
    classes
        The classes whose items are the queries. The default is all classes.
    within
        Whether to rank only the items of those classes instead of the whole index.
    queries
        The size of a seeded sample of the queries. The default is to use all.
    weights
        The weights of the blocks, in place of the stored ones.

    Returns
    -------
    RetrievalReport
        Precision, recall, F1 and bounded mAP at each depth, and mAP. They are reported overall and
        for each class, with and without the query item as the first result.

    Examples
    --------
    >>> foveal.evaluate.retrieval(index, k=[10, 20])["without_query"]["precision@10"]
    0.81
    """
    if queries is not None:
        validate_minimum("queries", queries, 1)
    query_labels = evaluation.classes.load_classes(index.stored_snapshot, labels, classes)
    blocks = index.recipe.replace_weights(weights).get_ranking_blocks()
    protocol = evaluation.retrieval.RetrievalProtocol(
        index.stored_snapshot, blocks, query_labels, tuple(k), within
    )
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return evaluation.retrieval.evaluate_retrieval(execution, protocol, queries)


def classification(
    index: Index,
    labels: LabelSource = None,
    *,
    train: int | None = None,
    test: int | None = None,
    splits: int = 3,
    classes: Sequence[str] | None = None,
    kernel: str = "poly",
    blocks: Sequence[str] | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> ClassificationReport:
    """Train one-versus-all SVMs on random splits, and measure their accuracy. Nothing is stored.

    Parameters
    ----------
    index
        The index that holds the items.
    labels
        A label file or an Arrow table with one label for each item. By default, an item's label is
        its directory.
    train, test
        The number of items of each class in the training set or in the test set. Pass exactly one.
        The other set receives the remaining items.
    splits
        The number of splits.
    classes
        The classes to evaluate. The default is all classes.
    kernel, blocks
        As in `Index.train`.
    seed
        The seed of the first split. Each further split adds 1.

    Returns
    -------
    ClassificationReport
        The mean and per-class accuracy, and the confusion matrix.

    Examples
    --------
    >>> foveal.evaluate.classification(index, train=100)["mean_accuracy"]
    0.84
    """
    validate_minimum("splits", splits, 1)
    class_labels = evaluation.classes.load_classes(index.stored_snapshot, labels, classes)
    seeds = range(seed, seed + splits)
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return evaluation.classification.evaluate_classification(
            execution, index.stored_snapshot, class_labels, blocks, kernel, seeds, train, test
        )


def concepts(
    index: Index,
    model: str,
    labels: LabelSource = None,
    *,
    depth: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> ConceptsReport:
    """Measure the average precision (AP) of a stored model, excluding its training items.

    Parameters
    ----------
    index, model
        The index, and the name of one of its models.
    labels
        A label file, an Arrow table of labels or a TREC qrels file. With qrels or a `stratum`
        column every item is ranked, and otherwise only the labeled items are. By default, an item's
        label is its directory.
    depth
        The number of ranks to evaluate. The default is all of them; TRECVID uses 2000.

    Returns
    -------
    ConceptsReport
        The AP and the inferred AP of each concept, and their means.

    Examples
    --------
    >>> foveal.evaluate.concepts(index, "scenes", "judged.qrels", depth=2000)["inferred_map"]
    0.27
    """
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return evaluation.concepts.evaluate_concepts(
            execution, index.stored_snapshot, model, labels, depth
        )


def saliency(
    pictures: PathLike,
    masks: PathLike,
    method: str = "mb",
    *,
    mask: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> SaliencyScores:
    """Compare the saliency maps of a directory of images with ground-truth masks.

    Parameters
    ----------
    pictures, masks
        The directories of the images and of the masks. A mask has the same subdirectory and stem
        as its image. If both are the same directory, its PNG files are the masks.
    method
        The name of a detector, or a recipe whose fused map to evaluate.
    mask
        Whether to evaluate the method's binary foreground mask instead of its map.

    Returns
    -------
    dict
        `max_f`, `adaptive_f` and `mae`; the counts `images` and `without_mask`; the `failures`;
        and the `convention` of the F-measure.

    Examples
    --------
    >>> foveal.evaluate.saliency("images", "masks", "mb")["max_f"]
    0.74
    """
    directories = Location.from_string(pictures), Location.from_string(masks)
    recipe = extraction.saliency_methods.load_method_recipe(method)
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return evaluation.saliency.evaluate_saliency_maps(execution, *directories, recipe, mask)


def shots(video: PathLike, truth: PathLike, *, tolerance: int = 2) -> dict[str, float]:
    """Compare the detected shot boundaries of a video with its ground-truth transitions.

    Parameters
    ----------
    video
        The video file.
    truth
        A table with the `first_frame` and `last_frame` of each ground-truth transition.
    tolerance
        The maximum distance in frames between a transition and a boundary that matches it.

    Returns
    -------
    dict
        `precision`, `recall` and `f1`, and the counts `correct`, `found` and `transitions`.

    Examples
    --------
    >>> foveal.evaluate.shots("news.mp4", "transitions.csv")["f1"]
    0.95
    """
    locations = Location.from_string(video), Location.from_string(truth)
    return extraction.shot_records.evaluate_shot_detection(*locations, tolerance)


def show(protocol: str, result: Mapping[str, object]) -> Page:
    """Render an evaluation as an HTML page, with its curves or its confusion matrix.

    Parameters
    ----------
    protocol
        The name of the function of this module that returned `result`.
    result
        The return value of that function.

    Returns
    -------
    Page
        A page that a notebook displays and that `save` writes to a file.

    Examples
    --------
    >>> foveal.evaluate.show("retrieval", foveal.evaluate.retrieval(index)).save("retrieval.html")
    """
    return reports.result_pages.render_evaluation_page(protocol, dict(result))

"""The subcommands of `evaluate`."""

from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import foveal
from foveal import cli
from foveal.cli import options
from foveal.cli.formatting import format_failures, format_table, print_result
from foveal.cli.messages import convert_messages
from foveal.cli.options import make_option

_Classes = Annotated[str | None, make_option("--classes", "A,B", "Evaluate only these classes.")]
_TITLE_BY_RETRIEVAL_KEY: dict[Literal["with_query", "without_query"], str] = {
    "with_query": "With the query counted as its own first result:",
    "without_query": "With the query excluded from its results:",
}


def evaluate_retrieval(
    arguments: options.ExistingIndex,
    labels: options.Labels,
    weights: options.Weights,
    cluster: options.Cluster,
    cutoff_texts: Annotated[
        options.TextList, Option("-k", "--k", metavar="K,K", help="Rank cutoffs [default: 12].")
    ] = None,
    classes: _Classes = None,
    within: Annotated[bool, Option("--within", help="Rank only the items of --classes.")] = False,
    queries: Annotated[int | None, make_option("--queries", "N", "Sample N queries.", 1)] = None,
    snapshot: options.Snapshot = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure the precision, recall, F1 and mAP of searches."""
    cutoffs = ",".join(cutoff_texts or ["12"]).split(",")
    if not all(cutoff.strip().isdecimal() for cutoff in cutoffs):
        raise BadParameter("-k takes integers, such as 10,20")
    index = arguments.open(snapshot)
    html_file = html and cli.html_output.locate_html_output(html, index, labels)
    result = foveal.evaluate.retrieval(
        index,
        labels,
        k=list(map(int, cutoffs)),
        classes=options.split_names(classes),
        within=within,
        queries=queries,
        weights=weights,
        **cluster,
    )
    if html_file:
        foveal.evaluate.show("retrieval", result).save(html_file)
    lines = []
    for key, title in _TITLE_BY_RETRIEVAL_KEY.items():
        rows = [{"class": name, **metrics[key]} for name, metrics in result["classes"].items()]
        lines += [title, *format_table([*rows, {"class": "(all)", **result[key]}]), ""]
    lines.append(f"{result['queries']:,} queries searched {result['searched']:,} items.")
    lines.append("Bounded mAP divides by the number of relevant items in the top K.")
    print_result(as_json, result, *lines)


def evaluate_classification(
    arguments: options.ExistingIndex,
    labels: options.Labels,
    cluster: options.Cluster,
    train: Annotated[int | None, make_option("--train", "N", "Train on N per class.", 1)] = None,
    test: Annotated[int | None, make_option("--test", "N", "Test on N per class.", 1)] = None,
    splits: Annotated[int, make_option("--splits", "N", "The number of random splits.", 1)] = 3,
    classes: _Classes = None,
    kernel: options.Kernel = "poly",
    blocks: options.Blocks = None,
    seed: options.Seed = 0,
    snapshot: options.Snapshot = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure the accuracy of one-versus-all SVMs."""
    if (train is None) == (test is None):
        raise BadParameter("give either --train N or --test N")
    index = arguments.open(snapshot)
    html_file = html and cli.html_output.locate_html_output(html, index, labels)
    result = foveal.evaluate.classification(
        index,
        labels,
        train=train,
        test=test,
        splits=splits,
        classes=options.split_names(classes),
        kernel=kernel,
        blocks=options.split_names(blocks),
        seed=seed,
        **cluster,
    )
    if html_file:
        foveal.evaluate.show("classification", result).save(html_file)
    rows = [{"class": name, "accuracy": accuracy} for name, accuracy in result["classes"].items()]
    summary = f"Mean accuracy {result['mean_accuracy']:.3f} ± {result['deviation']:.3f}"
    print_result(as_json, result, *format_table(rows), f"{summary} over {splits} splits")


def evaluate_concepts(
    arguments: options.ExistingIndex,
    model: options.Model,
    labels: options.Labels,
    cluster: options.Cluster,
    depth: Annotated[
        int | None, make_option("--depth", "N", "Use only the top N ranks. TRECVID uses 2000.", 1)
    ] = None,
    snapshot: options.Snapshot = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure the AP, mAP and inferred AP of a stored model."""
    index = arguments.open(snapshot)
    html_file = html and cli.html_output.locate_html_output(html, index, labels)
    result = foveal.evaluate.concepts(index, model, labels, depth=depth, **cluster)
    if html_file:
        foveal.evaluate.show("concepts", result).save(html_file)
    rows = [{"concept": name, **metrics} for name, metrics in result["concepts"].items()]
    print_result(
        as_json,
        result,
        *format_table(rows, ["concept", "relevant", "judged", "ap", "inferred_ap"]),
        f"mAP {result['map']:.3f}, inferred mAP {result['inferred_map']:.3f}. "
        f"The model's {result['training_items_left_out']:,} training items were excluded.",
    )


def evaluate_saliency(
    images: options.Images,
    masks: Annotated[str, Argument(metavar="MASKS", help="Ground-truth masks of the same stems.")],
    cluster: options.Cluster,
    method: options.Method = "mb",
    mask: Annotated[bool, Option("--mask", help="Score foreground masks, not maps.")] = False,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure the F-measure and MAE of a saliency method."""
    html_file = html and cli.html_output.locate_html_output(html, None, images, masks)
    result = convert_messages(foveal.evaluate.saliency(images, masks, method, mask=mask, **cluster))
    if html_file:
        foveal.evaluate.show("saliency", result).save(html_file)
    table = format_table([result], ["images", "without_mask", "max_f", "adaptive_f", "mae"])
    lines = *format_failures(result["failures"]), *table, result["convention"]
    print_result(as_json, result, *lines)


def evaluate_shots(
    video: options.Video,
    truth: Annotated[str, Argument(metavar="TRUTH", help="A table of ground-truth transitions.")],
    tolerance: Annotated[
        int, make_option("--tolerance", "FRAMES", "How far from a transition a boundary may be.", 0)
    ] = 2,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure the precision, recall and F1 of shot detection."""
    html_file = html and cli.html_output.locate_html_output(html, None, video, truth)
    result = foveal.evaluate.shots(video, truth, tolerance=tolerance)
    if html_file:
        foveal.evaluate.show("shots", result).save(html_file)
    print_result(as_json, result, *format_table([result]))

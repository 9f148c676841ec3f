"""The commands that train and score concepts, and those that set retrieval weights."""

from typing import Annotated

from typer import Argument, Option

from foveal.cli import options
from foveal.cli.formatting import format_next_command, format_table, print_result, print_row_count
from foveal.cli.options import make_option


def train_model(
    arguments: options.ExistingIndex,
    name: Annotated[str, make_option("--name", "MODEL", "The name to store the model under.")],
    labels: options.Labels,
    cluster: options.Cluster,
    kernel: options.Kernel = "poly",
    blocks: options.Blocks = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train one SVM for each concept, and store them as a model."""
    report = arguments.open().train(
        name, labels, kernel=kernel, blocks=options.split_names(blocks), seed=seed, **cluster
    )
    rows = [{"concept": concept, **metrics} for concept, metrics in report["concepts"].items()]
    score_arguments = *arguments.command_line, "--model", name, "--out", "scores.parquet"
    print_result(
        as_json,
        report,
        *format_table(rows, ["concept", "positives", "negatives", "average_precision"]),
        *(f"Not trained: {concept} has {reason}" for concept, reason in report["skipped"].items()),
        *(f"Too few labels to cross-validate: {concept}" for concept in report["not_validated"]),
        *(f"Trained on a sample of its labels: {concept}" for concept in report["bounded"]),
        f"Stored the model {name}: {len(rows)} concepts, {report['items']:,} training items, "
        f"{report['support_vectors']:,} support vectors. Average precision is cross-validated.",
        format_next_command("score", *score_arguments),
    )


def write_scores(
    arguments: options.ExistingIndex,
    model: options.Model,
    out: options.Out,
    cluster: options.Cluster,
    top: Annotated[
        int | None,
        make_option("--top", "N", "Keep each concept's top N items. Allows --out FILE.run.", 1),
    ] = None,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Write each item's score and probability for each concept."""
    index = arguments.open(snapshot)
    print_row_count(as_json, index.score(model, out=out, top=top, **cluster), out, index.snapshot)


def store_weights(
    arguments: options.ExistingIndex,
    weight_texts: Annotated[list[str], Argument(metavar="BLOCK=W", help="One or more weights.")],
    as_json: options.Json = False,
) -> None:
    """Store the retrieval weights of blocks. No feature is extracted again."""
    weights, index = options.parse_weights(weight_texts), arguments.open()
    index.set_weights(weights)
    rows = [{"name": block.name, "weight": block.weight} for block in index.recipe.blocks]
    print_result(as_json, {"snapshot": index.snapshot, "blocks": rows}, *format_table(rows))


def tune_weights(
    arguments: options.ExistingIndex,
    labels: options.Labels,
    cluster: options.Cluster,
    dry_run: Annotated[bool, Option("--dry-run", help="Do not store the weights.")] = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Fit the retrieval weights of the blocks to labels."""
    report = arguments.open().tune(labels, store=not dry_run, seed=seed, **cluster)
    rows = [{"block": name, "weight": weight} for name, weight in report["weights"].items()]
    print_result(
        as_json,
        report,
        *format_table(rows),
        f"{report['measure']} on {report['held_out']:,} held-out queries: {report['before']:.3f} "
        f"with the previous weights, {report['after']:.3f} with these.",
        "These weights were stored." if report["stored"] else "These weights were not stored.",
    )

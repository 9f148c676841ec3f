"""The commands that create an index or change its items and blocks."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option

import foveal
from foveal.cli import options
from foveal.cli.formatting import format_next_command, format_table, print_result
from foveal.cli.messages import convert_messages
from foveal.cli.options import TextList, make_option

#: The exit status of a run that has committed, but that a retry may complete.
INCOMPLETE_EXIT_STATUS = 3

_FILE_COUNT_KEYS = "added", "changed", "removed", "unchanged", "failed", "skipped"
_RECIPE_HELP = "The features: standard (the default), hybrid, sacm, sfmf, or a TOML file."
_Recipe = Annotated[str | None, make_option("--recipe", "NAME", _RECIPE_HELP)]
_PIN_HELP = "Never fit the vocabulary again, or allow that (the default). Stored."
_SOURCE_OPTION_HELP = "A storage option of the source, such as anon=true. Repeatable. Stored."


def update_index(
    source: Annotated[str, Argument(metavar="SOURCE", help="A directory, prefix or file list.")],
    target: options.TargetIndex,
    *,
    recipe: _Recipe = None,
    like: Annotated[
        str | None, make_option("--like", "INDEX", "Copy its recipe, vocabulary and models.")
    ] = None,
    include: Annotated[TextList, make_option("--include", "GLOB", "Files to use. Stored.")] = None,
    exclude: Annotated[TextList, make_option("--exclude", "GLOB", "Files to skip. Stored.")] = None,
    shots: Annotated[str | None, make_option("--shots", "DIR", "Shot lists. Stored.")] = None,
    max_pixels: Annotated[
        int | None, make_option("--max-pixels", "N", "The largest image to decode. Stored.", 1)
    ] = None,
    pin_vocabulary: Annotated[
        bool | None, Option("--pin-vocabulary/--no-pin-vocabulary", help=_PIN_HELP)
    ] = None,
    source_option_texts: Annotated[
        TextList, make_option("--source-option", "KEY=VALUE", _SOURCE_OPTION_HELP)
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and change nothing.")] = False,
    rebuild: Annotated[bool, Option("--rebuild", help="Extract all features again.")] = False,
    moved: Annotated[bool, Option("--moved", help="The collection has moved to SOURCE.")] = False,
    allow_removals: Annotated[
        bool, Option("--allow-removals", help="Allow the removal of many or all items.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Decode the files that failed earlier again.")
    ] = False,
    timeout: Annotated[
        float, make_option("--timeout", "SECONDS", "How long a decoder or HTTP request may stall.")
    ] = 120,
    partition_size: Annotated[
        int | None, make_option("--partition-size", "N", "The maximum files in one task.", 1)
    ] = None,
    cluster: options.Cluster,
    as_json: options.Json = False,
) -> None:
    """Create an index of SOURCE, or update it to match SOURCE.

    The index keeps the options marked "Stored" for later runs. An empty value clears --include,
    --exclude, --shots or --source-option.
    """
    start_time = time.monotonic()
    report = foveal.index(
        source,
        target.location,
        recipe=recipe,
        like=like,
        include=include,
        exclude=exclude,
        shots=shots,
        max_pixels=max_pixels,
        pin_vocabulary=pin_vocabulary,
        source_options=options.parse_storage_options(source_option_texts, "--source-option"),
        index_options=target.storage_options,
        dry_run=dry_run,
        rebuild=rebuild,
        moved=moved,
        allow_removals=allow_removals,
        retry_failed=retry_failed,
        timeout=timeout,
        partition_size=partition_size,
        **cluster,
    )
    document = convert_messages(asdict(report))
    lines = _format_index_report(document)
    if not dry_run:
        seconds = time.monotonic() - start_time
        lines += [
            f"The index has {report.items:,} items in snapshot {report.snapshot} ({seconds:.1f} s)",
            format_next_command("neighbors", *target.command_line, "--out", "neighbors.parquet"),
        ]
    print_result(as_json, document, *lines)
    if report.retryable and not dry_run:
        raise Exit(INCOMPLETE_EXIT_STATUS)


def run_job(
    job: Annotated[str, Argument(metavar="JOB_FILE", help="A TOML job file.")],
    cluster: options.Cluster,
    as_json: options.Json = False,
) -> None:
    """Update an index and its results, as a job file specifies."""
    report = convert_messages(foveal.run(job, **cluster))
    table = format_table(report["steps"], ["step", "seconds", "snapshot", "rows", "out", "error"])
    lines = *_format_index_report(report["steps"][0]), *table, f"Status: {report['status']}"
    print_result(as_json, report, *lines)
    if report["status"] != "done":
        raise Exit(INCOMPLETE_EXIT_STATUS)


def run_demo(
    *,
    directory: Annotated[
        str | None, Argument(metavar="DIRECTORY", help="Your images [default: sample images].")
    ] = None,
    out: Annotated[str | None, make_option("--out", "DIR", "A directory for the results.")] = None,
    cluster: options.Cluster,
    as_json: options.Json = False,
) -> None:
    """Build an example index, with neighbors, scores and a report."""
    result = convert_messages(foveal.demo(directory, out, **cluster))
    scores_line = "No concepts were trained, because that needs two or more subdirectories."
    if "model" in result:
        concept_count = len(result["model"]["concepts"])
        scores_line = f"Scores of {concept_count} concepts, one per directory: {result['scores']}"
    print_result(
        as_json,
        result,
        *_format_index_report(result["indexed"]),
        f"Nearest neighbors of every item: {result['neighbors']}",
        scores_line,
        "",
        f"The items nearest to {result['query']}:",
        *format_table(result["nearest"], ["rank", "distance", "id"]),
        "",
        f"Open in a browser: {result['report']}",
        format_next_command("search", result["index"], "--id", result["query"]),
    )


def import_table(
    table: Annotated[str, Argument(metavar="TABLE", help="A Parquet file from `foveal export`.")],
    target: options.TargetIndex,
    recipe: _Recipe = None,
    as_json: options.Json = False,
) -> None:
    """Create an index from an exported table."""
    location, storage_options = target.location, target.storage_options
    item_count = foveal.import_table(table, location, recipe, storage_options=storage_options)
    print_result(as_json, {"items": item_count}, f"Imported {item_count:,} items into {location}")


def attach_block(
    arguments: options.ExistingIndex,
    vectors: Annotated[str, Argument(metavar="VECTORS", help="Parquet: `id` and a list column.")],
    name: Annotated[str, make_option("--name", "BLOCK", "The name of the new block.")],
    cluster: options.Cluster,
    column: Annotated[
        str | None, make_option("--column", "NAME", "The list column, if there are several.")
    ] = None,
    distance: Annotated[str, make_option("--distance", "NAME", "cosine, l2 or chi2.")] = "cosine",
    weight: Annotated[float, make_option("--weight", "W", "The block's retrieval weight.", 0)] = 1,
    as_json: options.Json = False,
) -> None:
    """Add precomputed vectors as a block, for searches and concepts."""
    index = arguments.open()
    index.attach(name, vectors, column=column, distance=distance, weight=weight, **cluster)
    line = f"Attached the block {name} in snapshot {index.snapshot}"
    print_result(as_json, {"snapshot": index.snapshot}, line)


def detach_block(
    arguments: options.ExistingIndex,
    name: Annotated[str, Argument(metavar="BLOCK", help="The name of an attached block.")],
    as_json: options.Json = False,
) -> None:
    """Remove an attached block."""
    index = arguments.open()
    index.detach(name)
    line = f"Detached the block {name} in snapshot {index.snapshot}"
    print_result(as_json, {"snapshot": index.snapshot}, line)


def _format_index_report(report: Mapping[str, Any]) -> list[str]:
    """Return the lines for the fields of an IndexReport."""
    lines = ["Files: " + ", ".join(f"{report[key]:,} {key}" for key in _FILE_COUNT_KEYS)]
    for key, sample_files in report["examples"].items():
        lines += [f"  {key}: {file}" for file in sample_files]
        if report[key] > len(sample_files):
            hint = "; `foveal info` lists them" if key == "failed" else ""
            lines.append(f"  and {report[key] - len(sample_files):,} more {key}{hint}")
    if report["retryable"]:
        lines.append(f"Unavailable files, which the next run retries: {report['retryable']:,}")
    lines += report["advice"]
    if report["refit"]:
        action = "Fitted the vocabulary again and extracted"
        if report["dry_run"]:
            action = "The real run would fit the vocabulary again and extract"
        lines.append(f"{action} the features of every file, because {report['refit']}.")
    if report["refusal"]:
        lines.append(f"The real run would be refused: {report['refusal']}")
    if report["dry_run"]:
        lines.append("This was a dry run: nothing has changed.")
    return lines

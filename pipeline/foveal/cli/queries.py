"""The commands that read an index."""

import shlex
from typing import Annotated

from typer import Argument, BadParameter, Option

from foveal import cli
from foveal.cli import options
from foveal.cli.formatting import format_table, print_result, print_row_count
from foveal.cli.messages import convert_messages
from foveal.cli.options import make_option

_MAX_PRINTED_FAILURES = 20


def print_info(
    arguments: options.ExistingIndex,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Show the settings, blocks, models and failures of an index."""
    info = arguments.open(snapshot).info()
    failures = info["failures"] = convert_messages(info["failures"])
    patterns_by_title = {"Include patterns": info["include"], "Exclude patterns": info["exclude"]}
    lines = [
        f"{info['items']:,} items from {info['source']}",
        *(f"{title}: {shlex.join(globs)}" for title, globs in patterns_by_title.items() if globs),
        f"Snapshot {info['snapshot']}, created {info['created']}, recipe {info['recipe']}",
        "",
        *format_table(info["blocks"], ["name", "size", "distance", "weight", "concepts"]),
        *(f"Model {name}: {len(concepts)} concepts" for name, concepts in info["models"].items()),
    ]
    if failures:
        lines += ["", f"{len(failures):,} files failed (--json lists them all):"]
        lines += format_table(failures[:_MAX_PRINTED_FAILURES], ["id", "reason"])
    print_result(as_json, info, *lines)


def search_index(
    arguments: options.ExistingIndex,
    *,
    file: Annotated[str | None, Argument(metavar="FILE", help="A query image or video.")] = None,
    item_id: Annotated[str | None, make_option("--id", "ID", "Use this item as the query.")] = None,
    at: Annotated[
        float | None, make_option("--at", "SECONDS", "The time of the query frame in a video.", 0)
    ] = None,
    k: options.NeighborCount = 12,
    prefix: Annotated[str | None, make_option("--prefix", "TEXT", "Filter by id prefix.")] = None,
    kind: Annotated[str | None, make_option("--kind", "KIND", "Filter: image or shot.")] = None,
    concept: Annotated[
        str | None, make_option("--concept", "NAME", "Keep items that probably show this concept.")
    ] = None,
    model: Annotated[
        str | None, make_option("--model", "NAME", "The model, if several have the concept.")
    ] = None,
    weights: options.Weights,
    snapshot: options.Snapshot = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Find the items nearest to an image, a video frame or an item."""
    if (file is None) == (item_id is None):
        raise BadParameter("give either FILE or --id")
    index = arguments.open(snapshot, warm=False)
    html_file = html and cli.html_output.locate_html_output(html, index, file)
    table = index.search(
        file,
        id=item_id,
        at=at,
        k=k,
        weights=weights,
        prefix=prefix,
        kind=kind,
        concept=concept,
        model=model,
        explain=bool(html_file),
    )
    if html_file:
        index.show(table, file, id=item_id, at=at).save(html_file)
        table = table.drop_columns("contributions")
    matches = [
        {name: value for name, value in row.items() if value is not None}
        for row in table.to_pylist()
    ]
    time_columns = ["start", "end"] if any("start" in match for match in matches) else []
    lines = format_table(matches, ["rank", "distance", "id", *time_columns])
    print_result(as_json, matches, *lines)


def write_neighbors(
    arguments: options.ExistingIndex,
    out: options.Out,
    weights: options.Weights,
    cluster: options.Cluster,
    k: options.NeighborCount = 12,
    since: Annotated[
        int | None, make_option("--since", "N", "Query only items newer than snapshot N.")
    ] = None,
    against: Annotated[
        str | None, make_option("--against", "INDEX", "Find the neighbors in this other index.")
    ] = None,
    approximate: Annotated[
        bool, Option("--approximate", help="Search approximately and faster; print the recall.")
    ] = False,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Write the K nearest neighbors of every item."""
    if approximate and (since is not None or against):
        raise BadParameter("--approximate cannot be combined with --since or --against")
    index = arguments.open(snapshot)
    if not approximate:
        row_count = index.neighbors(
            k, out=out, weights=weights, since=since, against=against, **cluster
        )
        print_row_count(as_json, row_count, out, index.snapshot)
        return
    report = index.approximate_neighbors(k, out=out, weights=weights, **cluster)
    print_result(
        as_json,
        {**report, "out": out, "approximate": True, "snapshot": index.snapshot},
        f"Wrote {report['rows']:,} rows of approximate neighbors to {out}",
        f"Recall at {k}: {report['recall']:.3f}, measured on {report['checked']:,} exact searches",
    )


def write_duplicates(
    arguments: options.ExistingIndex,
    out: options.Out,
    cluster: options.Cluster,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Write the groups of duplicates, each with an item to keep."""
    index = arguments.open(snapshot)
    print_row_count(as_json, index.duplicates(out=out, **cluster), out, index.snapshot)


def export_index(
    arguments: options.ExistingIndex,
    out: options.Out,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Write one row for each item, with its metadata and blocks."""
    index = arguments.open(snapshot)
    print_row_count(as_json, index.export(out), out, index.snapshot)

"""The commands that maintain the stored objects and snapshots of an index."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

import foveal
from foveal.cli import options
from foveal.cli.formatting import format_next_command, format_table, print_result
from foveal.cli.options import make_option


def verify_index(
    arguments: options.ExistingIndex,
    cluster: options.Cluster,
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Find missing or corrupt objects. The next `index` run repairs them."""
    index = arguments.open(snapshot)
    report = index.verify(**cluster)
    lines = [f"Corrupt or missing: {name}" for name in report.damaged]
    lines.append(f"{len(report.damaged):,} of {report.checked:,} objects are corrupt or missing.")
    if report.damaged:
        source_url = index.stored_snapshot.manifest.source.url
        lines.append(format_next_command("index", source_url, "--to", *arguments.command_line))
    print_result(as_json, asdict(report), *lines)
    if report.damaged:
        raise Exit(1)


def compact_index(
    arguments: options.ExistingIndex, cluster: options.Cluster, as_json: options.Json = False
) -> None:
    """Merge the small Parquet files that repeated runs create."""
    report = arguments.open().compact(**cluster)
    line = (
        f"Parquet files that store the items: {report.files_before:,} before compaction, "
        f"{report.files_after:,} after (snapshot {report.snapshot})"
    )
    print_result(as_json, asdict(report), line)


def collect_garbage(
    arguments: options.ExistingIndex,
    keep_days: Annotated[
        float, make_option("--keep-days", "DAYS", "How long a superseded snapshot is retained.", 0)
    ] = 30,
    grace_hours: Annotated[
        float, make_option("--grace-hours", "HOURS", "The delay from marking to deletion.", 0)
    ] = 24,
    as_json: options.Json = False,
) -> None:
    """Mark unreferenced objects, and delete those marked earlier."""
    report = arguments.open().gc(keep_days, grace_hours)
    print_result(
        as_json,
        asdict(report),
        f"Deleted {report.deleted:,} objects that an earlier run marked.",
        f"Marked {report.marked:,} unreferenced objects ({report.marked_bytes / 1e6:,.1f} MB), "
        f"which `foveal gc` deletes in {grace_hours:g} hours or later.",
        f"Snapshots {report.oldest} to {report.snapshot} are retained.",
    )


def print_history(arguments: options.ExistingIndex, as_json: options.Json = False) -> None:
    """List the snapshots that have not expired."""
    snapshots = arguments.open().history()
    print_result(as_json, snapshots, *format_table(snapshots))


def restore_snapshot(
    arguments: options.ExistingIndex,
    snapshot: Annotated[int, Argument(metavar="SNAPSHOT", help="A number from `foveal history`.")],
    as_json: options.Json = False,
) -> None:
    """Commit the contents of an earlier snapshot as a new snapshot."""
    number = foveal.restore(arguments.location, snapshot, storage_options=arguments.storage_options)
    line = f"Restored snapshot {snapshot} as snapshot {number}"
    print_result(as_json, {"snapshot": number}, line)

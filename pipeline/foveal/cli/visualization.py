"""The commands that show the images of an index."""

import os
from typing import Annotated

from typer import Option

import foveal
from foveal.cli import options
from foveal.cli.formatting import print_result
from foveal.cli.options import make_option


def write_report(
    arguments: options.ExistingIndex,
    cluster: options.Cluster,
    out: Annotated[str, make_option("--out", "FILE", "The HTML file to write.")] = "report.html",
    snapshot: options.Snapshot = None,
    as_json: options.Json = False,
) -> None:
    """Write an HTML report with sample searches, maps and concepts."""
    index = arguments.open(snapshot, warm=False)
    index.report(out, **cluster)
    print_result(as_json, {"out": out, "snapshot": index.snapshot}, f"Wrote {out}")


def serve_index(
    arguments: options.ExistingIndex,
    host: Annotated[str, make_option("--host", "ADDRESS", "The listening address.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=0, max=65535, help="0 selects a free port.")] = 8000,
    allowed_hosts: Annotated[
        options.TextList,
        make_option("--allow-host", "NAME", "Another host name that clients may use. Repeatable."),
    ] = None,
) -> None:
    """Serve a search page and a JSON API.

    Clients need an access token. Set FOVEAL_TOKEN to choose it.
    """
    foveal.serve(
        arguments.location,
        host=host,
        port=port,
        token=os.environ.get("FOVEAL_TOKEN"),
        allow_hosts=allowed_hosts or (),
        storage_options=arguments.storage_options,
    )

"""The `foveal` program: its commands by name, and its entry point."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Annotated

import typer

import foveal
from foveal.cli import concepts, evaluation, indexing, maintenance, media, queries, visualization
from foveal.cli.messages import configure_logging, convert_message, escape_control_characters
from foveal.cli.option_groups import expand_option_groups
from foveal.errors import FovealError

# `--help` lists the commands in this order.
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": indexing.run_demo,
    "index": indexing.update_index,
    "run": indexing.run_job,
    "info": queries.print_info,
    "search": queries.search_index,
    "report": visualization.write_report,
    "serve": visualization.serve_index,
    "neighbors": queries.write_neighbors,
    "duplicates": queries.write_duplicates,
    "train": concepts.train_model,
    "score": concepts.write_scores,
    "export": queries.export_index,
    "import": indexing.import_table,
    "attach": indexing.attach_block,
    "detach": indexing.detach_block,
    "weights": concepts.store_weights,
    "tune": concepts.tune_weights,
    "saliency": media.write_saliency_maps,
    "shots": media.print_shots,
    "verify": maintenance.verify_index,
    "compact": maintenance.compact_index,
    "gc": maintenance.collect_garbage,
    "history": maintenance.print_history,
    "restore": maintenance.restore_snapshot,
}
_EVALUATION_COMMANDS: dict[str, Callable[..., None]] = {
    "retrieval": evaluation.evaluate_retrieval,
    "classification": evaluation.evaluate_classification,
    "concepts": evaluation.evaluate_concepts,
    "saliency": evaluation.evaluate_saliency,
    "shots": evaluation.evaluate_shots,
}


def _make_command_group(commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(
        rich_markup_mode=None,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, command in commands.items():
        group.command(name)(expand_option_groups(command))
    return group


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foveal {foveal.__version__}")
        raise typer.Exit


app = _make_command_group(_COMMANDS)
app.add_typer(
    _make_command_group(_EVALUATION_COMMANDS),
    name="evaluate",
    help="Measure quality on labeled data, by the papers' protocols.",
)


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Keep a searchable index synchronized with images and videos, on disk or in S3.

    Start with `foveal demo`. The exit status is 0 for success, 1 for a failure or a refusal that
    committed nothing, 2 for wrong usage, and 3 if a run committed but a retry may complete more.
    """


def main() -> None:
    """Run the command in `sys.argv`. On an expected error, print one line and exit."""
    # The interpreter's last garbage collection would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    configure_logging()
    # A batch scheduler ends a job with SIGTERM. The workers must then stop, as they do on Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="foveal")
    except FovealError as error:
        message = str(error)
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        message = f"out of memory{detail}; free some memory, or use fewer workers"
    sys.exit(f"foveal: {escape_control_characters(convert_message(message))}")

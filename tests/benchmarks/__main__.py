"""Benchmark Foveal and its baselines: `python -m tests.benchmarks DATA [TOPIC ...]`.

DATA is the directory of public datasets that docs/performance.md describes. Run the benchmark on
an otherwise idle machine.
"""

import argparse
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import tests.conftest  # noqa: F401  # Importing it replaces cloud credentials with dummy values.

DEFAULT_TOPICS = (
    *("indexing", "neighbors", "concepts", "latency", "commands", "nightly", "inputs", "serving"),
    *("scale", "approximate", "sizing", "limits"),
    *("quality", "saliency", "ablation", "sacm_interpretations", "tuning", "duplicates", "shots"),
    "vocabulary_drift",
)
COMPARISON_TOPIC = "comparison"


def main():
    arguments = parse_arguments()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    for topic in arguments.topics:
        module_name, _, function_name = topic.partition(".")
        module = import_module(f"tests.benchmarks.{module_name}")
        benchmark = getattr(module, function_name or "run_benchmark")
        if topic == COMPARISON_TOPIC:
            benchmark = partial(
                benchmark,
                baseline_directory=arguments.baseline.resolve(),
                row_patterns=arguments.rows.split(","),
                repeat_count=arguments.repeats,
            )
        print(f"\n## {topic}")
        print_markdown_tables(benchmark(arguments.data.resolve(), arguments.scratch.resolve()))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of datasets")
    parser.add_argument(
        "topics",
        nargs="*",
        default=DEFAULT_TOPICS,
        help=f"{', '.join(DEFAULT_TOPICS)} (default: all of these) or {COMPARISON_TOPIC}; "
        "TOPIC.FUNCTION runs one function of a topic's module",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir(), "foveal-benchmark"),
        help="the directory for generated inputs and indexes (default: %(default)s)",
    )
    comparison = parser.add_argument_group(f"options of the topic {COMPARISON_TOPIC}")
    comparison.add_argument(
        "--baseline",
        type=Path,
        metavar="DIRECTORY",
        help="the source directory (pipeline/) of another checkout",
    )
    comparison.add_argument(
        "--rows", default="*", metavar="NAMES", help="comma-separated row names or glob patterns"
    )
    comparison.add_argument(
        "--repeats", type=int, default=3, metavar="N", help="runs of each version (default: 3)"
    )
    arguments = parser.parse_intermixed_args()
    if (COMPARISON_TOPIC in arguments.topics) != (arguments.baseline is not None):
        parser.error(f"the topic {COMPARISON_TOPIC} and --baseline require each other")
    if arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, got {arguments.repeats}")
    return arguments


def print_markdown_tables(rows):
    """Print each dict of `rows` as a table row. A new table starts when the keys change."""
    column_names = None
    for row in rows:
        if list(row) != column_names:
            column_names = list(row)
            print(f"\n| {' | '.join(column_names)} |\n|{'---|' * len(column_names)}")
        print(f"| {' | '.join(map(format_cell, row.values()))} |", flush=True)


def format_cell(value):
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)


if __name__ == "__main__":
    main()

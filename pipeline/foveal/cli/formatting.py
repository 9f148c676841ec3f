"""Results on stdout: one JSON document, or lines of text."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence

from foveal.cli.messages import escape_control_characters

Row = Mapping[str, object]


def print_result(as_json: bool, document: object, *lines: str) -> None:
    """Print `document` if `as_json` is true, and otherwise `lines`."""
    if as_json:
        print(json.dumps(document, indent=1, allow_nan=False))
    else:
        print(*map(escape_control_characters, lines), sep="\n")


def print_row_count(as_json: bool, row_count: int, out: str, snapshot_number: int) -> None:
    """Print the result of a command that wrote a table to `out`."""
    document = {"rows": row_count, "out": out, "snapshot": snapshot_number}
    print_result(as_json, document, f"Wrote {row_count:,} rows to {out}")


def format_table(rows: Sequence[Row], column_names: Iterable[str] | None = None) -> list[str]:
    """Return the lines of a table, with numbers aligned to the right and text to the left."""
    if not rows:
        return ["(none)"]
    columns = []
    for name in column_names or rows[0]:
        values = [row.get(name) for row in rows]
        cells = [name, *map(_format_cell, values)]
        align = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def format_failures(failures: Iterable[Row]) -> list[str]:
    """Return one line for each failed file."""
    return [f"Failed: {failure['id']}: {failure['reason']}" for failure in failures]


def format_next_command(*arguments: str) -> str:
    """Return the line that suggests running `foveal` with `arguments`."""
    return f"Next: foveal {shlex.join(arguments)}"


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else escape_control_characters(str(value))

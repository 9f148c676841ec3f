"""Conversion of Foveal's messages, which name Python parameters, for the command line."""

import logging
import os
import re
import sys
from typing import Any, TypeVar

from foveal.redaction import redact_secrets

Document = TypeVar("Document")

# The keys are parameters of the public Python API. Any other parameter `some_name` has the flag
# `--some-name`.
_FLAG_BY_PARAMETER = {
    "allow_hosts": "--allow-host",
    "client": "a Dask client",
    "folder": "DIRECTORY",
    "index_options": "--index-option",
    "k": "-k",
    "masks": "MASKS",
    "picture": "FILE",
    "pictures": "IMAGES",
    "source": "SOURCE",
    "source_options": "--source-option",
    "storage_options": "--index-option",
    "table": "TABLE",
    "token": "FOVEAL_TOKEN",
    "truth": "TRUTH",
    "vectors": "VECTORS",
    "video": "VIDEO",
    "weights": "--weight",
}
# `run` has no flags for the other parameters. They are keys of its job file.
_RUN_PARAMETERS = "workers", "scheduler", "wait", "client"
# A quoted name or a part of a path may look like a parameter, and is left as it is.
_PARAMETER_PATTERN = re.compile(
    r"(?<!\S)'[^']*'|(?<![^\s(])`(?P<name>[a-z_]+)=(?P<value>[^`]*)`(?=[.,:;)]*(\s|$))"
)
# The keys of a JSON result whose values are messages.
_MESSAGE_KEYS = "reason", "error", "advice", "refit", "refusal"


def replace_parameters_with_flags(message: str, command_name: str = "") -> str:
    """Rewrite each `name=` or `name=value` in `message` in the syntax of `command_name`."""

    def format_parameter(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None:
            return match[0]
        if command_name == "run" and name not in _RUN_PARAMETERS:
            key = f"{name} = {value.lower() if value in ('True', 'False') else value}"
            return f"`{key if value else name}` in the job file"
        flag = _FLAG_BY_PARAMETER.get(name, "--" + name.replace("_", "-"))
        if value == "False":
            return "--dry-run" if name == "store" else flag.replace("--", "--no-")
        return flag if value in ("", "True") else f"{flag} {value}"

    return _PARAMETER_PATTERN.sub(format_parameter, message)


def convert_message(message: str) -> str:
    """Return `message` without the secrets of URLs, and with flags in place of parameters."""
    command_name = "".join(sys.argv[1:2])  # No option that takes a value precedes the command.
    return replace_parameters_with_flags(redact_secrets(message), command_name)


def convert_messages(document: Document) -> Document:
    """Return a copy of the JSON `document` with its messages converted and its ids unchanged."""

    def convert_value(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: convert_value(child, name) for name, child in value.items()}
        if isinstance(value, list):
            return [convert_value(child, key) for child in value]
        if isinstance(value, str) and key == "failed":  # This value has the form "ID: REASON".
            subject, separator, reason = value.rpartition(": ")
            return subject + separator + convert_message(reason)
        return convert_message(value) if isinstance(value, str) and key in _MESSAGE_KEYS else value

    return convert_value(document, "")


def escape_control_characters(text: str) -> str:
    """Escape `text`, so that a file name in it cannot control a terminal or forge a log line."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, because a progress bar temporarily replaces it.
        print(escape_control_characters(convert_message(self.format(record))), file=sys.stderr)


def configure_logging() -> None:
    """Print Foveal's log on stderr, with timestamps unless that is a terminal."""
    handler, logger = _StderrHandler(), logging.getLogger("foveal")
    if not os.isatty(2):
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Dask logs a traceback when it loses its scheduler, which Foveal reports in one line.
    logging.getLogger("distributed.client").disabled = True

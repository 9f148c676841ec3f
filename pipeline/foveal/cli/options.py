"""The arguments and options that several commands take, and their parsers."""

import json
from dataclasses import dataclass
from typing import Annotated, TypedDict

from typer import Argument, BadParameter, Option

import foveal
from foveal.cli.option_groups import OptionGroup

TextList = list[str] | None


def make_option(flag: str, metavar: str, description: str, minimum: float | None = None) -> object:
    """Declare the option `flag`, whose value `--help` shows as `metavar`."""
    return Option(flag, metavar=metavar, help=description, min=minimum)


Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Html = Annotated[str | None, make_option("--html", "FILE", "Also write the result as a web page.")]
Snapshot = Annotated[int | None, make_option("--snapshot", "N", "Read this earlier snapshot.")]
Out = Annotated[
    str, make_option("--out", "FILE", "A .parquet, .csv or .jsonl file, or DIR/ for Parquet parts.")
]
NeighborCount = Annotated[int, Option("-k", "--k", min=1, metavar="K", help="Results per query.")]
Kernel = Annotated[str, make_option("--kernel", "NAME", "SVM kernel: poly, linear, rbf or chi2.")]
Blocks = Annotated[
    str | None, make_option("--blocks", "A,B", "The blocks to train on [default: the recipe's].")
]
Model = Annotated[str, make_option("--model", "NAME", "A model that `foveal train` has stored.")]
Seed = Annotated[int, make_option("--seed", "N", "The seed of the random splits.", 0)]
_METHOD_HELP = "A saliency detector (sr, mb, hc, rc, mr, amc, bsca, ms, bl, st, gbvs) or a recipe."
Method = Annotated[str, make_option("--method", "NAME", _METHOD_HELP)]
Images = Annotated[str, Argument(metavar="IMAGES", help="An image, or a directory of images.")]
Video = Annotated[str, Argument(metavar="VIDEO", help="A video file.")]
_INDEX_HELP = "The index: a directory, or a URL such as s3://bucket/index."
_INDEX_OPTION_HELP = "A storage option of the index, such as profile=archive. Repeatable."
_IndexOptions = Annotated[TextList, make_option("--index-option", "KEY=VALUE", _INDEX_OPTION_HELP)]


@dataclass(frozen=True)
class IndexArguments:
    """The location of an index, and the values of `--index-option`."""

    location: Annotated[str, Argument(metavar="INDEX", help=_INDEX_HELP)]
    option_texts: _IndexOptions = None

    @property
    def storage_options(self) -> dict[str, object] | None:
        return parse_storage_options(self.option_texts, "--index-option")

    @property
    def command_line(self) -> list[str]:
        """The arguments that name this index in another command."""
        return [self.location, *(f"--index-option={text}" for text in self.option_texts or ())]

    def open(self, snapshot_number: int | None = None, warm: bool = True) -> "foveal.Index":
        """Open the index. If `warm` is true, searches cache the items' blocks in memory."""
        storage_options = self.storage_options
        return foveal.open(
            self.location, snapshot_number, warm=warm, storage_options=storage_options
        )


def _build_target_arguments(
    location: Annotated[str, make_option("--to", "INDEX", _INDEX_HELP)],
    option_texts: _IndexOptions = None,
) -> IndexArguments:
    return IndexArguments(location, option_texts)


class ClusterOptions(TypedDict, total=False):
    """The parameters of `foveal.computing` that are set on the command line."""

    workers: int
    scheduler: str
    wait: float


def _build_cluster_options(
    workers: Annotated[
        int | None, make_option("--workers", "N", "Local worker processes [default: CPU count].", 1)
    ] = None,
    scheduler: Annotated[
        str | None,
        make_option("--scheduler", "ADDRESS", "A Dask scheduler [or DASK_SCHEDULER_ADDRESS]."),
    ] = None,
    wait: Annotated[
        float | None,
        make_option("--wait", "SECONDS", "How long to wait for a worker [default: 30].", 0),
    ] = None,
) -> dict[str, object]:
    if workers and scheduler:
        raise BadParameter("give --workers or --scheduler, not both")
    values = {"workers": workers, "scheduler": scheduler, "wait": wait}
    return {name: value for name, value in values.items() if value is not None}


def _select_label_file(
    label_file: Annotated[
        str | None,
        make_option("--labels", "FILE", "A table of id, label and optionally relevant, or qrels."),
    ] = None,
    uses_directories: Annotated[
        bool, Option("--labels-from-folders", help="Label each item with its directory.")
    ] = False,
) -> str | None:
    if (label_file is not None) == uses_directories:
        raise BadParameter("give either --labels FILE or --labels-from-folders")
    return label_file


def parse_weights(
    weight_texts: Annotated[
        TextList, make_option("--weight", "BLOCK=W", "Override a block's weight. Repeatable.")
    ] = None,
) -> dict[str, float]:
    """Parse `weight_texts`, each of which has comma-separated BLOCK=NUMBER pairs."""
    pairs = [pair.partition("=") for text in weight_texts or () for pair in text.split(",")]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise BadParameter("write a weight as BLOCK=NUMBER, such as fg_lbp=2.5") from None


def parse_storage_options(texts: TextList, flag: str) -> dict[str, object] | None:
    """Parse the KEY=VALUE `texts` of `flag`. A value is JSON if it is valid JSON, or else text.

    Empty texts are skipped, so `[""]` returns an empty dictionary. Without texts, return None.
    """
    if not texts:
        return None
    options: dict[str, object] = {}
    for key, separator, value in (text.partition("=") for text in texts if text):
        # The errors do not repeat the value, which may be a secret.
        if not (key and separator):
            raise BadParameter(f"write {flag} as KEY=VALUE, such as anon=true")
        try:
            options[key] = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            if value.lstrip().startswith("{"):
                raise BadParameter(f"the value of {flag} {key} is not valid JSON") from None
            options[key] = {"True": True, "False": False}.get(value, value)
    return options


def split_names(text: str | None) -> list[str] | None:
    """Split the comma-separated `text`. Return None if it is empty."""
    return [name.strip() for name in text.split(",")] if text else None


ExistingIndex = Annotated[IndexArguments, OptionGroup(IndexArguments)]
TargetIndex = Annotated[IndexArguments, OptionGroup(_build_target_arguments)]
Cluster = Annotated[ClusterOptions, OptionGroup(_build_cluster_options)]
#: A label file, or None to label each item with its directory.
Labels = Annotated[str | None, OptionGroup(_select_label_file)]
Weights = Annotated[dict[str, float], OptionGroup(parse_weights)]

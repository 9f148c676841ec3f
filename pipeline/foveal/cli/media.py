"""The commands that work on images and videos without an index."""

from typing import Annotated

from typer import Option

import foveal
from foveal.cli import options
from foveal.cli.formatting import format_failures, format_table, print_result
from foveal.cli.messages import convert_messages
from foveal.cli.options import make_option


def write_saliency_maps(
    images: options.Images,
    out: Annotated[str, make_option("--out", "DIR", "The directory for the PNG files.")],
    cluster: options.Cluster,
    method: options.Method = "mb",
    mask: Annotated[bool, Option("--mask", help="Write foreground masks, not maps.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write the saliency map of each image as a PNG file."""
    report = convert_messages(foveal.write_saliency(images, out, method, mask=mask, **cluster))
    summary = f"Wrote {report['written']:,} files to {out}"
    print_result(as_json, report, *format_failures(report["failures"]), summary)


def print_shots(
    video: options.Video,
    keyframes: Annotated[
        str | None, make_option("--keyframes", "DIR", "Write each keyframe here as a JPEG file.")
    ] = None,
    shot_list: Annotated[
        str | None, make_option("--shot-list", "FILE", "Use these shots instead of detection.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the shots of a video."""
    shots = foveal.shots(video, shot_list=shot_list, keyframes=keyframes)
    print_result(as_json, shots, *format_table(shots))

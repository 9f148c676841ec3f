"""Peak memory of a process that reads one input whose size is close to a documented limit."""

import sys

import numpy as np
import tifffile
from PIL import Image

from tests.benchmarks.measurement_tools import measure_command

READ_IMAGE_SCRIPT = """
import sys
from foveal.media.images import read_image
read_image(open(sys.argv[1], "rb"), 256)
"""
READ_FILE_LIST_SCRIPT = """
import sys
from foveal.sources.file_list_parser import read_file_list
read_file_list(open(sys.argv[1], "rb").read(), "files.txt")
"""
SAVE_OPTIONS_BY_INPUT = {
    "200-megapixel JPEG": {"format": "JPEG"},
    "200-megapixel progressive JPEG": {"format": "JPEG", "progressive": True},
    "200-megapixel PNG": {"format": "PNG", "compress_level": 1},
    "200-megapixel LZW TIFF": {"format": "TIFF", "compression": "tiff_lzw"},
}


def run_benchmark(data_directory, scratch_directory):
    """Write each input to `scratch_directory`, and yield the peak memory needed to read it."""
    input_path = scratch_directory / "large-input"
    source_image = Image.open(data_directory / "formats/exif/Landscape_1.jpg")

    def measure_row(input_name, script):
        cost = measure_command(sys.executable, "-c", script, input_path)
        return {"input": input_name, "peak MiB": cost.peak_mib}

    large_image = source_image.resize((16_320, 12_240), Image.Resampling.NEAREST)
    for input_name, save_options in SAVE_OPTIONS_BY_INPUT.items():
        large_image.save(input_path, **save_options)
        yield measure_row(input_name, READ_IMAGE_SCRIPT)
    tifffile.imwrite(input_path, np.asarray(source_image.resize((8000, 6000)), np.uint16) * 257)
    yield measure_row("48-megapixel 16-bit RGB TIFF", READ_IMAGE_SCRIPT)
    lines = (f"archive/{i // 1000:04d}/IMG_{i:016d}.jpg\n" for i in range(5_000_000))
    input_path.write_text("".join(lines))
    yield measure_row("A list of 5 million files", READ_FILE_LIST_SCRIPT)
    input_path.unlink()

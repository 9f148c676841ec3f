"""Decode a file under growing memory limits: `python limited_decoder.py READER SMALL LARGE`.

The file SMALL is decoded first without a limit, to load the libraries. Each attempt on the file
LARGE then prints "decoded" or the name of the exception type. The attempts end at a success.
"""

import re
import resource
import sys
from pathlib import Path

from foveal import media

READERS = {
    "read_image": lambda file: media.images.read_image(file, 256),
    "read_shots": lambda file: list(media.video.read_shots(file, 256)),
    "read_frame_at": lambda file: media.video.read_frame_at(file, 0.1, 256),
    "sample_frames": lambda file: next(media.sampling.sample_frames(file, 1, 256)),
}
HEADROOMS_MIB = [*range(1, 100, 5), 128, 256, 1024]


def get_data_segment_bytes():
    return int(re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def main(reader_name, small_path, large_path):
    read_file = READERS[reader_name]
    with open(small_path, "rb") as file:
        read_file(file)
    baseline_bytes = get_data_segment_bytes()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    for headroom_mib in HEADROOMS_MIB:
        resource.setrlimit(
            resource.RLIMIT_DATA, (baseline_bytes + headroom_mib * 2**20, hard_limit)
        )
        try:
            with open(large_path, "rb") as file:
                read_file(file)
        except Exception as error:
            print(type(error).__name__)
        else:
            print("decoded")
            return


if __name__ == "__main__":
    main(*sys.argv[1:])

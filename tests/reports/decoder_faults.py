"""Injection of faults into the decoder subprocesses of a `foveal` command."""

import os

from tests.support.collections import write_files

# A file whose whole content is one of these markers triggers the fault.
CRASH_MARKER = b"crash"
OUT_OF_MEMORY_MARKER = b"out of memory"
_SITE_CUSTOMIZE = f"""
import os, resource, sys

if "isolation" in " ".join(sys.orig_argv):
    from foveal.media import images

    original_read_image = images.read_image

    def read_image(file, *arguments):
        content = file.read()
        if content == {CRASH_MARKER!r}:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        if content == {OUT_OF_MEMORY_MARKER!r}:
            raise MemoryError
        return original_read_image(file, *arguments)

    images.read_image = read_image
"""


def make_faulty_decoder_environment(directory):
    """Write a start-up hook to `directory`, and return the environment variables that enable it."""
    write_files(directory, {"sitecustomize.py": _SITE_CUSTOMIZE.encode()})
    search_path = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(search_path)}

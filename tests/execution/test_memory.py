"""Memory limits inside a container."""

import os
import struct
import uuid
import zlib
from pathlib import Path

import psutil
import pytest

import foveal
from foveal.execution import memory
from tests.execution.startup_code import make_startup_environment
from tests.support import command
from tests.support.collections import write_files
from tests.support.services import wait_until

MIB = 1 << 20
# The process is in the group pod/container. Its parent has the lower limit, and 50 MiB in use.
CGROUP_TREES = {
    "version 1": {
        "membership": "5:cpu,cpuacct:/other\n4:memory:/pod/container\n0::/\n",
        "memory/pod/memory.limit_in_bytes": f"{200 * MIB}\n",
        "memory/pod/memory.stat": f"total_cache {99 * MIB}\ntotal_rss {50 * MIB}\n",
        "memory/pod/container/memory.limit_in_bytes": "9223372036854771712\n",
        "memory/pod/container/memory.stat": "total_rss 0\ntotal_shmem 0\n",
    },
    "version 1, with only the container's group mounted": {
        "membership": "4:memory:/pod/container\n",
        "memory/memory.limit_in_bytes": f"{200 * MIB}\n",
        "memory/memory.stat": f"total_rss {40 * MIB}\ntotal_shmem {10 * MIB}\n",
    },
    "version 2": {
        "membership": "0::/pod/container\n",
        "pod/memory.max": f"{200 * MIB}\n",
        "pod/memory.stat": f"anon {40 * MIB}\nfile {99 * MIB}\nshmem {10 * MIB}\n",
        "pod/container/memory.max": "max\n",
        "pod/container/memory.stat": "anon 0\nshmem 0\n",
    },
}
FAKE_CGROUP_CODE = """
from foveal.execution import memory
memory._CGROUP_ROOT = memory.Path({directory!r})
memory._CGROUP_MEMBERSHIP = memory._CGROUP_ROOT / "membership"
"""


def write_cgroup_tree(directory, name):
    return write_files(directory, {k: text.encode() for k, text in CGROUP_TREES[name].items()})


def make_black_png(side):
    """Return a square RGB image whose decoding needs 4 * side**2 bytes, built row by row."""

    def make_chunk(kind, data):
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    compressor, row = zlib.compressobj(level=1), bytes(1 + 3 * side)
    pixels = b"".join(compressor.compress(row) for _ in range(side)) + compressor.flush()
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = make_chunk(b"IHDR", header), make_chunk(b"IDAT", pixels), make_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.fixture
def cgroup():
    """An empty version 1 memory cgroup, nested in this process's cgroup to inherit its limits."""
    try:
        membership = Path("/proc/self/cgroup").read_text()
        [parent] = [line.split(":")[2] for line in membership.split() if ":memory:" in line]
        directory = Path(f"/sys/fs/cgroup/memory{parent}/foveal-test-{uuid.uuid4().hex}")
        directory.mkdir()
    except (OSError, ValueError):
        pytest.skip("needs permission to create a version 1 memory cgroup")
    yield directory
    wait_until(lambda: not (directory / "cgroup.procs").read_text())
    directory.rmdir()


@pytest.mark.parametrize("tree_name", CGROUP_TREES)
def test_get_available_memory_respects_every_enclosing_cgroup(tmp_path, monkeypatch, tree_name):
    monkeypatch.setattr(memory, "_CGROUP_ROOT", write_cgroup_tree(tmp_path, tree_name))
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.get_available_memory() == 150 * MIB


def test_get_available_memory_works_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "missing")
    assert 0 < memory.get_available_memory() <= psutil.virtual_memory().total


def test_huge_image_is_the_only_failure_and_is_indexed_once_memory_is_available(
    photos, index_root, tmp_path, minimal_recipe, monkeypatch
):
    cgroup_root = write_cgroup_tree(tmp_path / "cgroup", "version 2")
    code = FAKE_CGROUP_CODE.format(directory=str(cgroup_root))
    for name, value in make_startup_environment(tmp_path, code).items():
        monkeypatch.setenv(name, value)
    write_files(photos, {"green/huge.png": make_black_png(7000)})
    report = foveal.index(photos, index_root, recipe=minimal_recipe)
    assert (report.added, report.failed, report.retryable) == (24, 1, 1)
    assert report.examples["failed"] == ["green/huge.png: not enough memory to decode it"]
    (cgroup_root / "pod/memory.max").write_text("max\n")
    report = foveal.index(photos, index_root)
    assert (report.added, report.failed) == (1, 0)


def test_huge_image_in_a_real_cgroup_does_not_invoke_the_oom_killer(
    cgroup, photos, index_root, minimal_recipe
):
    def enter_cgroup():
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    (cgroup / "memory.limit_in_bytes").write_text(str(600 * MIB))
    write_files(photos, {"green/huge.png": make_black_png(13000)})
    arguments = "index", photos, "--to", index_root, "--recipe", minimal_recipe
    report = command.run_foveal_json(*arguments, status=3, preexec_fn=enter_cgroup)
    assert (report["added"], report["retryable"]) == (24, 1)
    assert "oom_kill 0" in (cgroup / "memory.oom_control").read_text()

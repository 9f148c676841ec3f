"""The memory that this process may still use, also inside a container."""

from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_available_memory() -> int:
    """Return the available bytes of the machine or of any enclosing cgroup, whichever is least."""
    available_sizes = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):  # These are cgroup versions 2 and 1.
                group_path = Path(group.lstrip("/"))
                for directory in (group_path, *group_path.parents):
                    with suppress(OSError, ValueError):  # The group has no limit.
                        path = _CGROUP_ROOT / controllers / directory
                        available_sizes.append(_read_free_bytes(path, is_version_2=not controllers))
    return min(available_sizes)


def _read_free_bytes(group: Path, is_version_2: bool) -> int:
    limit = int((group / ("memory.max" if is_version_2 else "memory.limit_in_bytes")).read_text())
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    # The page cache is left out, since the kernel reclaims it before it kills a process.
    keys = ("anon", "shmem") if is_version_2 else ("total_rss", "total_shmem")
    return limit - sum(int(statistics.get(key, 0)) for key in keys)

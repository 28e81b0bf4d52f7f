"""How much more memory this process can take."""

import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, in cgroups v2 and v1: the files of a group's limit and use, and the use that can be reclaimed."""


def available_bytes() -> int:
    """Returns the machine's available memory, or less under the limit of a container or a batch system."""
    return min([psutil.virtual_memory().available, *_room_in_groups()])


def below_peak_bytes() -> int:
    """Returns how much less memory this process holds than the most that it has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return max(0, peak - psutil.Process().memory_info().rss)


def _room_in_groups() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, reclaimable = _FILES[controller]
        own = PurePosixPath(path.lstrip("/"))
        for group in (GROUPS / controller / name for name in (own, *own.parents)):
            with suppress(OSError, ValueError):  # a group that is not visible from here, or whose limit is `max`
                figures = dict(row.split() for row in (group / "memory.stat").read_text().splitlines())
                used = int((group / use).read_text()) - int(figures.get(reclaimable, 0))
                yield int((group / limit).read_text()) - used

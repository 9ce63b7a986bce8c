"""How many cores the process may use."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the CPU affinity and any cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> list[float]:
    quotas = []
    for folder in _folders(root):
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):  # cgroup v2, where no limit reads "max"
            quota, period = (folder / "cpu.max").read_text().split()
            quotas.append(int(quota) / int(period))
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):  # cgroup v1, where it reads -1
            quota, period = ((folder / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
            quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def _folders(root: Path) -> set[Path]:
    """The process's group and those above it, each of which may set a quota. A container sees its own as the top."""
    unified, by_controller = root / "sys/fs/cgroup", []
    with contextlib.suppress(OSError):  # a v1 mount is named for its controllers, in any order
        by_controller = [mount for mount in unified.iterdir() if "cpu" in mount.name.split(",")]
    folders = {unified, *by_controller}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            mounts = by_controller if "cpu" in controllers.split(",") else [] if controllers else [unified]
            folders.update(mount / level for mount in mounts for level in (own, *own.parents))
    return folders

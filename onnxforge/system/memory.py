"""How much memory a worker holds, and how much it may. Only Linux tells; elsewhere it holds 0."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

# Of what is free and what the worker holds. Several workers then stop before memory runs out.
_DEFAULT_SHARE = 0.75


def held_by_process(pid: int) -> int:
    """Return the bytes of a process that are in memory and belong to no file."""
    try:
        with open(f"/proc/{pid}/statm", "rb") as file:
            _, resident, shared, *_ = file.read().split()
    except (OSError, ValueError):  # It has ended.
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def held_by_group(group: int) -> int:
    """As `held_by_process`, for all of a process group."""
    held = 0
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with suppress(OSError):
            if name.isdigit() and os.getpgid(int(name)) == group:
                held += held_by_process(int(name))
    return held


def default_limit(held: int) -> float:
    """Return the most that a worker may hold, given what it holds now."""
    free = float("inf")
    with suppress(OSError):
        free = _number("/proc/meminfo", "MemAvailable:") * 1024
    with suppress(OSError, ValueError):  # A container's own limit, which may be "max".
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - _number("/sys/fs/cgroup/memory.stat", "anon"))
    return _DEFAULT_SHARE * (free + held)


def _number(path: str, label: str) -> int:
    if found := re.search(rf"^{label} +(\d+)", Path(path).read_text(), re.MULTILINE):
        return int(found[1])
    raise OSError(f"{path} has no {label}")

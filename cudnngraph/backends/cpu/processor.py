"""What the system says about the processor."""

import math
import os
import platform
from pathlib import Path


def usable_cores() -> int:
    """Those that this process may run on, or fewer if its cgroup has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *(math.ceil(quota) for quota in cgroup_quotas())]))


def cgroup_quotas(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> list[float]:
    """In cores, for this process's cgroup and each above it, under version 1 or 2."""
    groups = {Path(line.rpartition(":")[2].lstrip("/")) for line in _read(membership).splitlines()} | {Path()}
    quotas = []
    for group in {above for own in groups for above in (own, *own.parents)}:
        old = root / "cpu" / group
        for text in (
            _read(root / group / "cpu.max"),
            f"{_read(old / 'cpu.cfs_quota_us')} {_read(old / 'cpu.cfs_period_us')}",
        ):
            words = text.split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def processor_name() -> str:
    pairs = (line.partition(":") for line in _read(Path("/proc/cpuinfo")).partition("\n\n")[0].splitlines())
    facts = {key.strip(): value.strip() for key, _, value in pairs}
    name = facts.get("model name") or platform.machine()
    # A virtual machine may give one name to several generations.
    return (
        f"{name} (family {facts['cpu family']}, model {facts['model']})"
        if {"cpu family", "model"} <= facts.keys()
        else name
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""

"""What the system says about the processor."""

import math
import os
import platform
from pathlib import Path

from ...core.cgroups import cgroup_quotas, system_text


def usable_cores() -> int:
    """Those that this process may run on, or fewer if its cgroup has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *(math.ceil(quota) for quota in cgroup_quotas())]))


def processor_name() -> str:
    pairs = (line.partition(":") for line in system_text(Path("/proc/cpuinfo")).partition("\n\n")[0].splitlines())
    facts = {key.strip(): value.strip() for key, _, value in pairs}
    name = facts.get("model name") or platform.machine()
    # A virtual machine may give one name to several generations.
    return (
        f"{name} (family {facts['cpu family']}, model {facts['model']})"
        if {"cpu family", "model"} <= facts.keys()
        else name
    )

"""What the system says about the processor."""

import platform
from pathlib import Path

from ...system.files import system_text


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

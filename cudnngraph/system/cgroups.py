"""The limits that a container or a batch system puts on this process, under cgroup version 1 or 2."""

from pathlib import Path

from .files import system_text

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
UNLIMITED = 2**62


def cgroup_quotas(root: Path = ROOT, membership: Path = MEMBERSHIP) -> list[float]:
    """In cores."""
    quotas = []
    for group in _groups(membership):
        old = root / "cpu" / group
        for text in (
            system_text(root / group / "cpu.max"),
            f"{system_text(old / 'cpu.cfs_quota_us')} {system_text(old / 'cpu.cfs_period_us')}",
        ):
            words = text.split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def cgroup_room(root: Path = ROOT, membership: Path = MEMBERSHIP) -> int:
    """The bytes left under the tightest memory limit. Cached files count as free, since they can be dropped."""
    room = UNLIMITED
    for group in _groups(membership):
        for folder, limit_file, held in (
            (root / group, "memory.max", ("anon", "shmem")),
            (root / "memory" / group, "memory.limit_in_bytes", ("total_rss", "total_shmem")),
        ):
            limit = system_text(folder / limit_file).strip()
            if limit.isdigit() and int(limit) < UNLIMITED:
                usage = dict(line.partition(" ")[::2] for line in system_text(folder / "memory.stat").splitlines())
                room = min(room, int(limit) - sum(int(usage.get(name, 0)) for name in held))
    return max(0, room)


def _groups(membership: Path) -> set[Path]:
    """This process's cgroups and each above them."""
    own = {Path(line.rpartition(":")[2].lstrip("/")) for line in system_text(membership).splitlines()} | {Path()}
    return {above for group in own for above in (group, *group.parents)}

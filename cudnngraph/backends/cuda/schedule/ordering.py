"""What must wait for what, and on which stream. Nodes are numbered in an order that would be right on one."""

import enum
from collections.abc import Hashable, Iterable, Sequence

from ..actions import Seat


class Way(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    WRITE_PART = enum.auto()  # channels of a slot, beside the other branches of its one writer


def dependencies(nodes: Iterable[Iterable[tuple[Hashable, Hashable]]]) -> list[set[int]]:
    """Each node's parents, from the things that it uses and the way in which it uses each.

    Users that follow one another in one way, other than WRITE, do not wait for each other.
    """
    users: dict[Hashable, tuple[Hashable, list[int], list[int]]] = {}  # the latest way; those before it, and in it
    found = []
    for node, used in enumerate(nodes):
        ways: dict[Hashable, Hashable] = {}
        for thing, way in used:
            ways[thing] = way if ways.get(thing, way) == way else Way.WRITE
        found.append(set[int]())
        for thing, way in ways.items():
            latest, earlier, alike = users.get(thing, (Way.WRITE, [], []))
            if way is Way.WRITE or way != latest:
                earlier, alike = alike, []
            found[node].update(earlier)
            alike.append(node)
            users[thing] = way, earlier, alike
    return found


def levels(parents: Sequence[set[int]], late: Sequence[bool]) -> list[tuple[int, int]]:
    """Each node's turn if all took equally long, and then the last turn that would delay none.

    It goes as early as it can or, if it is `late`, just before its first child.
    """
    first: list[int] = []
    for own in parents:
        first.append(max((first[parent] + 1 for parent in own), default=0))
    end = max(first) + 1
    first_child, last = [end] * len(first), [end - 1] * len(first)
    for node in reversed(range(len(first))):
        if late[node] and first_child[node] < end:
            first[node] = first_child[node] - 1
        for parent in parents[node]:
            first_child[parent] = min(first_child[parent], first[node])
            last[parent] = min(last[parent], last[node] - 1)
    return list(zip(first, last, strict=True))


def seats(parents: Sequence[set[int]], streams: int) -> list[Seat]:
    """A node takes a stream whose last node it must follow anyway, or else the one that has rested longest."""
    found: list[Seat] = []
    tails = [-1] * streams
    clocks: list[list[int]] = []  # of each node: the latest on every stream that it is, or follows
    for node, own in enumerate(parents):
        needed = list(map(max, zip([-1] * streams, *(clocks[parent] for parent in own), strict=True)))
        free = [stream for stream in range(streams) if tails[stream] <= needed[stream]]
        stream = max(free, key=tails.__getitem__) if free else tails.index(min(tails))
        clock, waits = list(clocks[tails[stream]]) if tails[stream] >= 0 else [-1] * streams, []
        for parent in sorted(own, reverse=True):
            if parent > clock[found[parent].stream]:
                waits.append(parent)
                clock = list(map(max, clock, clocks[parent]))
        tails[stream] = clock[stream] = node
        clocks.append(clock)
        found.append(Seat(stream, tuple(waits)))
    return found

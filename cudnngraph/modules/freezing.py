"""Which parameters `freeze` and `unfreeze` mean."""

from collections.abc import Sequence

from ..core import checks
from ..core.errors import ArgumentError
from ..core.wording import show_names
from ..graph.lowering import Lowering


def matching_parameters(lowering: Lowering, prefixes: Sequence[str]) -> frozenset[str]:
    names = {name: name for name in lowering.parameters}
    matched: set[str] = set() if prefixes else set(names)
    borrowers = (node for node in lowering.graph.live_nodes if node.shares)
    names |= {f"{node.layer}.weight": node.parameter_name("weight") for node in borrowers}
    for prefix in prefixes:
        checks.text("a prefix", prefix)
        whole = [name for name in names if f"{name}.".startswith(f"{prefix}.")]
        found = whole or [name for name in names if name.startswith(prefix)]
        if not found:
            layers = show_names(dict.fromkeys(name.rpartition(".")[0] for name in names))
            raise ArgumentError(f'no layer with parameters starts with "{prefix}". There are: {layers}.')
        matched.update(names[name] for name in found)
    return frozenset(matched)

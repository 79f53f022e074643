"""Darknet's `.cfg` and `.weights` files, read into a plain record."""

from pathlib import Path

import numpy as np

from ...core.errors import blaming
from ..model import Model
from .config import read_sections
from .layers import translate
from .weights import read_arrays


def read(cfg: Path, weights: Path | None) -> Model:
    """Without `weights`, each array repeats its starting mean and takes no memory."""
    with blaming(str(cfg)):
        assembly = translate(read_sections(cfg))
        graph, input_dims = assembly.graph(), (assembly.input.dims,)
        specs = graph.parameters(assembly.slots)
    if weights is None:
        arrays = {name: np.broadcast_to(np.float32(spec.mean), spec.dims) for name, spec in specs.items()}
    else:
        with blaming(str(weights)):
            stored = read_arrays(weights, assembly.stored, cfg)
        arrays = {name: stored[name] for name in specs}
    outputs = len(graph.outputs)
    return Model(graph, input_dims, arrays, (False,), (None,) * outputs, (False, outputs > 1))

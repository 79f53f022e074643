"""A Network from Darknet's files."""

import dataclasses
import math
import os
from typing import Any

import numpy as np

from ..core.errors import blaming
from ..core.files import as_path
from ..core.memory import DRAWN_BYTES, SMALLER_LAYERS, require_room
from ..runtime.handle import Handle
from .network import Network, parse_losses
from .storage import from_record


def load_darknet(
    cfg: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    handle: Handle | str = "auto",
    *,
    loss: Any = None,
) -> Network:
    """The network that a `.cfg` file describes, planned for one image of the size that it gives.

    Its outputs are the raw tensors that go into its `[yolo]` and `[region]` sections, or else the last layer's.

    Args:
        weights: A `.weights` file for the whole network. Without one, the weights are drawn afresh.
        loss: As for `Network`.
    """
    from ..formats import darknet

    model = darknet.read(as_path(cfg), None if weights is None else as_path(weights))
    with blaming(os.fsdecode(cfg)):
        model = dataclasses.replace(model, losses=parse_losses(loss, len(model.graph.outputs)))
        network = from_record(model, handle)
        if weights is None:  # only now that the device has found room for them
            _draw_filters(network)
    return network


def _draw_filters(network: Network) -> None:
    random = np.random.default_rng(network.builder.seed)
    for name, spec in network._lowering.parameters.items():
        if spec.std:
            require_room(f'drawing "{name}"', DRAWN_BYTES * math.prod(spec.dims), SMALLER_LAYERS)
            network._weights.values[name].copy_from(random.normal(spec.mean, spec.std, spec.dims))

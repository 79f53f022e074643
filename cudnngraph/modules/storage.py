"""A Network from our own file, from ONNX or from Darknet, and to and from a record."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from ..core.errors import blaming
from ..formats import checkpoint
from ..runtime.handle import Handle
from ..runtime.lifecycle import model_of
from ..system.extras import import_extra
from ..system.files import as_path
from .network import Network
from .run_warnings import warn_if_untrained

from_record, to_record = Network._from_record, Network._to_record


def load(
    path: str | os.PathLike[str],
    handle: Handle | str = "auto",
    *,
    loss: Any = None,
    custom: Mapping[str, Any] | None = None,
) -> Network:
    """Read the network that `Network.save` wrote, or that of a run folder, ready to predict or to go on training.

    Its algorithms are pinned if the device is the one that they were chosen on. Otherwise it warns, and tunes again.

    Args:
        loss: Replaces the saved losses.
        custom: Your own operations, losses and schedules, by the names that they were saved under: a `name` attribute,
            or else the name of the function or class. An operation may also go by its layer's name. A missing operation
            or loss is an error at once, and a missing schedule only when training needs it.
    """
    model = checkpoint.read(checkpoint.model_path(path), custom, with_losses=loss is None)
    warn_if_untrained(path, model)
    if loss is not None:
        model = model.with_loss(loss)
    with blaming(str(path)):
        network = from_record(model, handle)
    here = model_of(network).backend.fingerprint
    if model.tuning and model.tuning.choices and model.tuning.device != here:
        warnings.warn(f"{path} was tuned on {model.tuning.device}. It will be tuned again for {here}.", stacklevel=2)
    return network


def load_onnx(path: str | os.PathLike[str], handle: Handle | str = "auto", *, loss: Any = None) -> Network:
    """Read the network in an ONNX file, ready to predict or to be trained further.

    Free axes are planned as they were if `export_onnx` wrote the file, and otherwise for 8 images of 64 pixels a side,
    or another size that the graph takes. `resize` changes that.

    Args:
        loss: As for `Network`.
    """
    import_extra("onnx", "onnx", "Loading ONNX")
    from ..formats.onnx import reader

    model = reader.read(as_path(path), for_training=loss is not None)
    with blaming(os.fsdecode(path)):
        return from_record(model.with_loss(loss), handle)


def load_darknet(
    cfg: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    handle: Handle | str = "auto",
    *,
    loss: Any = None,
) -> Network:
    """Read the network that a Darknet `.cfg` file describes, planned for one image of the size that it gives.

    Its outputs are the raw tensors that go into its `[yolo]` and `[region]` sections, or else the last layer's.

    Args:
        weights: A `.weights` file for the whole network. Without one, the weights are drawn afresh.
        loss: As for `Network`.
    """
    from ..formats import darknet

    model = darknet.read(as_path(cfg), None if weights is None else as_path(weights), loss is not None)
    with blaming(os.fsdecode(cfg)):
        network = from_record(model.with_loss(loss), handle)
        if weights is None:  # only now that the device has found room for them
            drawn = model_of(network)
            for name, tensor in drawn.values().items():
                drawn.weights.draw(name, drawn.lowering.parameters[name], tensor)
    return network

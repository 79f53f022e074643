"""A Network from a PyTorch module."""

import warnings
from typing import Any

from ..core.errors import blaming
from ..runtime.handle import Handle
from ..system.extras import import_extra
from .network import Network
from .storage import from_record


def from_torch(module: Any, example: Any, handle: Handle | str = "auto", *, loss: Any = None) -> Network:
    """Make a network from a copy of a `torch.nn.Module`. It trains as the module does under `train()`.

    Its `state_dict` has the module's names and shapes. The batch and the image size stay free where the module allows.

    Args:
        example: An input, or a tuple of them. The network is planned for its shape.
        loss: As for `Network`.
    """
    for package in ("torch", "onnx", "onnxscript"):
        import_extra(package, "torch", "from_torch")
    import torch

    from ..formats import pytorch
    from .torch_agreement import checked

    handle = handle if isinstance(handle, Handle) else Handle(handle)
    with blaming("from_torch"), torch.inference_mode(False):
        module, examples = pytorch.working_copy(module), pytorch.as_examples(example)
        record, doubt = checked(pytorch.read(module, examples), module, examples, handle)
        network = from_record(record.with_loss(loss), handle)
    if doubt:
        warnings.warn(doubt, stacklevel=2)
    return network

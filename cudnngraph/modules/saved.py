"""Asking about a saved model, whatever device it was tuned on. Nothing here changes the file."""

import dataclasses
from pathlib import Path

from ..core.errors import blaming
from ..formats import checkpoint
from ..formats.model import ModelRecord
from ..graph.lowering import Lowering
from ..graph.optimizers import DEFAULT_OPTIMIZER
from ..runtime import target
from ..runtime.handle import Handle
from ..runtime.lifecycle import model_of, plans_of
from ..runtime.tuning.report import Report
from ..runtime.tuning.settings import Search, Settings
from ..system.extras import import_extra
from ..system.files import as_path
from .network import Network
from .run_warnings import warn_if_untrained
from .storage import from_record


def untuned(path: Path, device: str) -> Network:
    """The network in a model file or a run folder, without its algorithm choices."""
    model = dataclasses.replace(read(path), tuning=None)
    with blaming(str(path)):
        return from_record(model, device)


def for_inference(model: ModelRecord, device: Handle | str) -> Network:
    """Timing the passes of training, at the size of training, would do nothing for images of other sizes."""
    network = from_record(dataclasses.replace(model, tuning=None, training=None), device)
    plans_of(network).settings = Settings(search=Search.HEURISTIC)
    return network


def tune_afresh(path: Path, device: str, limit: int | None) -> Report:
    network = untuned(path, device)
    if not model_of(network).state:
        network.init_hidden_layers()
    return network.init_workspace(limit=limit, cache=False)


def plan_for_target(path: Path, name: str, limit: int | None) -> target.TargetPlan:
    model = read(path)
    lowering = Lowering(model.graph, model.input_dims, model.losses, model.scalars, model.frozen, model.seed)
    optimizer = model.training.optimizer if model.training else DEFAULT_OPTIMIZER
    return target.plan(name, lowering, model.input_gradients, optimizer, limit)


def read(path: Path, for_training: bool = False) -> ModelRecord:
    """The model in a run folder, a model file or an ONNX file."""
    if path.suffix.lower() == ".onnx":
        import_extra("onnx", "onnx", "Loading ONNX")
        from ..formats.onnx import reader

        return reader.read(as_path(path), for_training)
    model = checkpoint.read(checkpoint.model_path(path), custom=None)
    warn_if_untrained(path, model)
    return model

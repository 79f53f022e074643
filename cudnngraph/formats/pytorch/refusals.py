"""Saying which part of a user's module cannot be brought over."""

import re
import traceback
from collections import defaultdict
from collections.abc import Iterable

import onnx
import torch

from ...core.errors import UnsupportedError
from ...core.wording import show_names
from ..onnx.reader.pytorch import noted, scopes


def require_supported_layers(module: torch.nn.Module) -> None:
    """Refuse those that the exporter would pass as something else."""
    problems = []
    for name, each in module.named_modules():
        if isinstance(each, torch.nn.modules.batchnorm._NormBase) and each.track_running_stats:
            if isinstance(each, torch.nn.modules.instancenorm._InstanceNorm):
                problems.append((name, "an instance norm cannot keep running statistics"))
            elif each.momentum is None:
                problems.append((name, "a batch norm needs a momentum"))
        if isinstance(each, torch.nn.modules.batchnorm._BatchNorm) and not each.track_running_stats:
            problems.append((name, "a batch norm needs running statistics"))
        if isinstance(each, torch.nn.AlphaDropout | torch.nn.FeatureAlphaDropout) and each.p:
            problems.append((name, "alpha dropout has no counterpart here"))
        if isinstance(each, torch.nn.Embedding) and each.scale_grad_by_freq:
            problems.append((name, "an embedding cannot have scale_grad_by_freq"))
        if isinstance(each, torch.nn.modules.lazy.LazyModuleMixin) and each.has_uninitialized_params():
            problems.append((name, "a lazy layer has no weights until the module has been called once"))
    if problems:
        raise UnsupportedError(_listed(module, problems))


def by_submodule(module: torch.nn.Module, problems: Iterable[tuple[onnx.NodeProto, str]]) -> str:
    """The ONNX reader's refusal, in the user's terms."""
    located = []
    for node, reason in problems:
        function = re.search(r"target=torch\.ops\.\w+\.(\w+)", noted(node, "pkg.torch.onnx.fx_node"))
        located.append((["", *scopes(node)][-1], f"{function[1] if function else node.op_type}: {reason}"))
    return _listed(module, located)


def culprit(module: torch.nn.Module, error: BaseException) -> str:
    """The innermost submodule that was running, and the root cause."""
    names, name = {id(each): name for name, each in module.named_modules()}, ""
    while True:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            name = names.get(id(frame.f_locals.get("self")), name)
        if not error.__cause__:
            reason = str(error).strip().partition("\n")[0]
            return f"{title(module, name)}: {type(error).__name__}: {reason}"
        error = error.__cause__


def title(module: torch.nn.Module, name: str) -> str:
    kind = type(dict(module.named_modules(remove_duplicate=False)).get(name, module)).__name__
    return f'"{name}" ({kind})' if name else kind


def _listed(module: torch.nn.Module, problems: Iterable[tuple[str, str]]) -> str:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, reason in problems:
        places[reason.rstrip(".")][name] = None
    lines = (f"  {show_names([title(module, name) for name in names])}: {reason}." for reason, names in places.items())
    return "\n".join(["these parts of the module are not supported:", *lines])

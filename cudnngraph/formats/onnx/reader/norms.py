"""Batch, instance, group and layer norm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....core.errors import ShapeError, UnsupportedError
from ....core.flags import BatchNormMode
from ....graph import ops
from . import arithmetic, lifting
from .call import Call, Rule
from .formulas import product
from .frames import channels_frame
from .functions import mapped
from .learning import is_learned
from .noise import require_inference
from .patterns import scaled
from .reductions import across, reduced, squared
from .values import Constant, Draft, Item, Value
from .views import MOST_AXES, Viewed

NEUTRAL = {"weight": 1, "bias": 0}
STATISTICS = ("running_mean", "running_var")


def _batch_norm(call: Call) -> Value:
    is_training = bool(call.attribute("training_mode") or any(call.outputs[1:]))
    if is_training and isinstance(weight := call.item(), Constant) and len(weight.dims) > 2 and weight.dims[0] == 1:
        return _instance_norm(call)  # PyTorch standardises a weight so, and keeps no statistics
    require_inference(call, is_training)
    value = lifting.value(call)
    parameters = {role: call.constant(index) for index, role in enumerate((*NEUTRAL, *STATISTICS), 1)}
    if call.source.module_tensors is not None and not is_training:
        parameters |= {role: replace(parameters[role], fixed=True) for role in STATISTICS}
    is_flat = (
        isinstance(value, Viewed) and value.keeps_samples and len(value.dims) == 2 < len(value.x.dims) <= MOST_AXES
    )
    spatial = call.attribute("spatial", 1)
    op = ops.BatchNorm(
        mode=BatchNormMode.SPATIAL if spatial and not is_flat else BatchNormMode.PER_ACTIVATION,
        eps=call.attribute("epsilon", 1e-5),
        momentum=round(1 - call.attribute("momentum", 0.9), 7),  # in ONNX, the share of the old statistics
    )
    if isinstance(value, Viewed) and is_flat:
        shaped = {
            role: x.reshaped(value.x.dims[1:]) if x.dims == value.dims[1:] else x for role, x in parameters.items()
        }
        return value.over(call.name, call.layer(op, value.x, **shaped))
    if not spatial:
        return call.layer(op, value.draft, **parameters)
    frame = channels_frame(call, value, call.axis(1, len(value.dims)))
    return frame.leave(call.layer(op, frame.draft(value), **parameters))


def _affine(call: Call) -> dict[str, Item]:
    """The scale and the shift, less any that the exporter made up for a norm without them."""
    found = {role: lifting.operand(call, index) for index, role in enumerate(NEUTRAL, 1) if call.has(index)}

    def is_idle(role: str, item: Item) -> bool:
        if isinstance(item, Value) or (item.array != NEUTRAL[role]).any():
            return False
        learned = is_learned(call.source, item, call.user)
        return not (item.name.endswith((role, "gamma", "beta", "scale")) if learned is None else learned)

    return {role: item for role, item in found.items() if not is_idle(role, item)}


def _norm(call: Call, kind: type[ops.SampleNorm], x: Draft, affine: dict[str, Item], **settings: Any) -> Draft:
    """It takes those of `affine` that can be its own parameters out of there."""
    own: dict[str, Constant] = {}
    for role, item in list(affine.items()):
        if not isinstance(item, Constant) or item.array.size != x.dims[1]:
            break
        own[role] = replace(item.reshaped([x.dims[1]]), name=item.origin.parameter if item.origin else item.name)
        del affine[role]
    op = kind(eps=call.attribute("epsilon", 1e-5), weight="weight" in own, bias="bias" in own, **settings)
    return call.layer(op, x, **own)


def _with_affine(call: Call, y: Value, affine: Mapping[str, Item], axis: int | None = None) -> Value:
    for role, item in affine.items():
        shaped = item if axis is None else arithmetic.from_axis(call, item, axis, len(y.dims))
        y = arithmetic.binary(call, "Mul" if role == "weight" else "Add", y, shaped)
    return y


def _instance_norm(call: Call) -> Value:
    value, affine = lifting.value(call), _affine(call)
    groups = value.dims[call.axis(1, len(value.dims))]
    if any(each.dims != (groups,) for each in affine.values()):
        raise ShapeError(f"its scale and bias must each have a number for each of {groups} channels.")
    if (
        isinstance(value, Viewed)
        and value.keeps_samples
        and value.sizes[1] == groups
        and len(value.x.dims) <= MOST_AXES
    ):
        # PyTorch writes a group norm as this, on a view that has each group as a channel.
        channels = value.x.sizes[1]
        if isinstance(channels, int) and channels % groups == 0 and channels > groups:
            y = _norm(call, ops.GroupNorm, value.x, {}, groups=groups)
            return _with_affine(call, value.over(call.name, y), affine, 1)
    frame = channels_frame(call, value, 1)
    if (
        frame.axes(0) not in ((0,), ())
        or len(frame.members[0]) > 1
        or frame.axes(*range(2, len(value.dims)))[:1] == (0,)
    ):
        return _with_affine(call, _norm(call, ops.InstanceNorm, value.draft, affine), affine, 1)
    return _with_affine(call, frame.leave(_norm(call, ops.InstanceNorm, frame.draft(value), affine)), affine, 1)


def _group_norm(call: Call) -> Value:
    if call.opset < 21:
        raise UnsupportedError("before opset 21 it has a scale for each group, which is not supported.")
    call.pass_over("stash_type")  # statistics are always kept in float32 or better
    x, affine = lifting.value(call).draft, _affine(call)
    return _with_affine(call, _norm(call, ops.GroupNorm, x, affine, groups=call.attribute("num_groups")), affine, 1)


def _layer_norm(call: Call) -> Value:
    call.pass_over("stash_type")
    value, affine = lifting.value(call), _affine(call)
    axis = call.axis(call.attribute("axis", -1), len(value.dims))
    merged = call.reshaped(value, (*value.sizes[:axis], product(value.sizes[axis:])))
    frame = channels_frame(call, merged, axis)
    fits = all(each.dims[len(each.dims) - len(value.dims) + axis :] == value.dims[axis:] for each in affine.values())
    y = _norm(call, ops.LayerNorm, frame.draft(merged), affine if fits else {})
    return _with_affine(call, call.reshaped(frame.leave(y), value.sizes), affine)


def _rms_norm(call: Call) -> Value:
    call.pass_over("stash_type")
    value, eps = lifting.value(call), call.attribute("epsilon", 1e-5)
    axes = range(call.axis(call.attribute("axis", -1), len(value.dims)), len(value.dims))

    def layers(x: Draft, over: tuple[int, ...]) -> Draft:
        mean = reduced(call, squared(call, x), over, "mean")
        return arithmetic.general(call, "Div", x, mapped(call, scaled(call, mean, 1, eps), "sqrt"))

    return _with_affine(call, across(call, value, axes, layers), _affine(call))


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
}

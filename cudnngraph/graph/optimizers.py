"""Optimizers: frozen records of settings. Their state belongs to whatever they train.

Each uses `g = grad + l2 * w + l1 * sign(w)`, then PyTorch's update.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import IntEnum
from typing import Any, TypeAlias

from ..core import checks
from ..core.errors import ArgumentError
from ..core.wording import show_value

Rate: TypeAlias = float | Callable[[int], float]

FIRST_LOSS_SCALE = 2.0**16  # for float16; kernels/update.h adjusts it


class Method(IntEnum):
    """Numbered as in kernels/update.h."""

    SGD = 0
    MOMENTUM = 1
    ADAGRAD = 2
    RMSPROP = 3
    ADAM = 4
    NESTEROV = 5


@dataclass(frozen=True)
class UpdateRule:
    """Any optimizer but for its rate, in the terms of the kernels."""

    method: Method
    l1: float
    l2: float
    clip_norm: float | None
    beta1: float = 0.0  # decay of the mean gradient
    beta2: float = 0.0  # decay of the mean square
    eps: float = 0.0
    bias_correction: bool = False
    weight_decay: float = 0.0  # applied to the weight itself, and not through its gradient
    average: float = 0.0  # decay of the mean weight

    @property
    def moments(self) -> int:
        return {Method.SGD: 0, Method.ADAM: 2}.get(self.method, 1)


def check_rate(name: str, value: Any) -> Rate:
    return checks.function("a schedule", value, "step") if callable(value) else checks.non_negative(name, value)


def with_rate(optimizer: "Optimizer", rate: Any) -> "Optimizer":
    """As `replace`, without checking the other settings again, since a rate may be set at every step."""
    changed = object.__new__(type(optimizer))
    vars(changed).update(vars(optimizer), rate=check_rate("rate", rate))
    return changed


def rate_at(rate: Rate, step: int) -> float:
    return checks.non_negative(f"the schedule's rate at step {step}", rate(step)) if callable(rate) else rate


def _check_rates(name: str, rates: Any) -> dict[str, float]:
    if not isinstance(rates, Mapping):
        raise ArgumentError(f'{name} must map names to factors, such as {{"encoder": 0.1}}, not {show_value(rates)}.')
    return {checks.text(f"a name in {name}", key): checks.non_negative(f'{name}["{key}"]', rates[key]) for key in rates}


@dataclass(frozen=True)
class Optimizer:
    """The base of the optimizers, with the arguments that all of them take.

    Each applies PyTorch's update to `grad + l2 * w + l1 * sign(w)`. It is a frozen record of settings: the state
    belongs to whatever it trains.

    Args:
        rate: A number, or a schedule, which is any function of the number of updates made so far.
        l1: The factor of L1 weight decay.
        l2: The factor of L2 weight decay.
        decay_biases: If False, only the weights of convolutions and dense layers decay, as in Darknet. This holds for
            AdamW's `weight_decay` too.
        clip_norm: Scales the gradients down, before decay, when their joint L2 norm is above this.
        rates: Maps names, as `Network.freeze` takes them, to factors on the rate. Where names overlap, the one that
            covers fewer parameters holds. A name that matches nothing is refused.
        average: Keeps `a = average * a + (1 - average) * w` after each update, for `Network.averaged`. The weights
            before the first update still make up `average ** updates` of it, so a short run needs a smaller value.
    """

    rate: Rate
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    decay_biases: bool = True
    clip_norm: float | None = None
    rates: Mapping[str, float] | None = field(default=None, hash=False)
    average: float | None = None

    def __post_init__(self) -> None:
        checks.fields(self, rate=check_rate, l1=checks.non_negative, l2=checks.non_negative)
        checks.fields(self, decay_biases=checks.boolean, clip_norm=checks.optional(checks.positive))
        checks.fields(self, rates=checks.optional(_check_rates), average=checks.optional(checks.fraction))

    def rule(self) -> UpdateRule:
        raise ArgumentError(f"{type(self).__name__} has no update rule. Use SGD, AdaGrad, RMSProp, Adam or AdamW.")

    @property
    def state_arrays(self) -> int:
        """How many arrays of state each parameter needs."""
        return self.rule().moments + (self.average is not None)

    def _rule(self, method: Method, **settings: Any) -> UpdateRule:
        return UpdateRule(method, self.l1, self.l2, self.clip_norm, average=self.average or 0.0, **settings)


@dataclass(frozen=True)
class SGD(Optimizer):
    """SGD is gradient descent with optional momentum, plain or Nesterov's."""

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, momentum=checks.fraction, nesterov=checks.boolean)
        if self.nesterov and not self.momentum:
            raise ArgumentError("nesterov=True needs a momentum, such as momentum=0.9.")

    def rule(self) -> UpdateRule:
        method = Method.NESTEROV if self.nesterov else Method.MOMENTUM if self.momentum else Method.SGD
        return self._rule(method, beta1=self.momentum)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """AdaGrad divides each gradient by the root of the sum of all its squares so far."""

    _: KW_ONLY
    eps: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, eps=checks.positive)

    def rule(self) -> UpdateRule:
        return self._rule(Method.ADAGRAD, eps=self.eps)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """RMSProp divides each gradient by the root of a running mean of its squares, which decays by `rho`."""

    rho: float = 0.99
    _: KW_ONLY
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, rho=checks.fraction, eps=checks.positive)

    def rule(self) -> UpdateRule:
        return self._rule(Method.RMSPROP, beta2=self.rho, eps=self.eps)


def _check_betas(name: str, value: Any) -> tuple[float, ...]:
    betas = checks.several(checks.fraction)(name, value)
    if len(betas) != 2:
        raise ArgumentError(f"{name} must be a pair, not {betas}.")
    return betas


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam divides a running mean of the gradient by the root of one of its square. They decay by `betas`."""

    betas: tuple[float, float] = (0.9, 0.999)
    bias_correction: bool = True
    _: KW_ONLY
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, betas=_check_betas, bias_correction=checks.boolean, eps=checks.positive)

    def rule(self) -> UpdateRule:
        beta1, beta2 = self.betas
        return self._rule(Method.ADAM, beta1=beta1, beta2=beta2, eps=self.eps, bias_correction=self.bias_correction)


@dataclass(frozen=True)
class AdamW(Optimizer):
    """AdamW is Adam, but each update also shrinks the weights by `rate * weight_decay`, whatever their gradients."""

    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.01
    _: KW_ONLY
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fields(self, betas=_check_betas, weight_decay=checks.non_negative, eps=checks.positive)

    def rule(self) -> UpdateRule:
        beta1, beta2 = self.betas
        rule = self._rule(Method.ADAM, beta1=beta1, beta2=beta2, eps=self.eps, bias_correction=True)
        return replace(rule, weight_decay=self.weight_decay)


DEFAULT_OPTIMIZER = Adam(1e-3)

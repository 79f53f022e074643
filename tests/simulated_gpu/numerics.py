"""What cuDNN computes, in NumPy. Values are float64 between a load and a store."""

import math
from dataclasses import dataclass

import numpy as np

STORAGE = {"FLOAT": np.float32, "DOUBLE": np.float64, "HALF": np.float16, "BFLOAT16": np.uint16}


def _round_fraction(values: np.ndarray, bits: int) -> np.ndarray:
    """Round to nearest even, to a float32 whose fraction has only so many bits."""
    single = values.astype(np.float32)
    word, dropped = single.view(np.uint32), 23 - bits
    rounded = (word + ((1 << dropped - 1) - 1) + (word >> dropped & 1)) >> dropped << dropped
    return np.where(np.isnan(single), np.float32("nan"), rounded.view(np.float32))


def encode(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "BFLOAT16":
        return (_round_fraction(values, 7).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(STORAGE[dtype])


def decode(stored: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "BFLOAT16":
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)


def round_to(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "TF32":
        return _round_fraction(values, 10).astype(np.float64)
    return decode(encode(values, dtype), dtype)


def spoil(values: np.ndarray) -> np.ndarray:
    """What a faulty kernel gives: finite, and wrong by more than any precision explains."""
    return -0.5 * values


@dataclass(frozen=True)
class Convolution:
    """Dims are N, C, spatial for x and y, and K, C, spatial for w."""

    x: tuple[int, ...]
    w: tuple[int, ...]
    y: tuple[int, ...]
    pad_before: tuple[int, ...]
    pad_after: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    flipped: bool

    @property
    def groups(self) -> int:
        return self.x[1] // self.w[1]

    def seconds(self) -> float:
        """A plausible time, for an algorithm of middling speed."""
        return 4e-6 + math.prod(self.y) * math.prod(self.w[1:]) / 1e13

    def forward(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        padded, filters = self._pad(x), self._by_group(w)
        y = sum(self._rows(padded[seen]) @ filters[tap].swapaxes(1, 2) for tap, seen in self._taps())
        return self._channels_first(y.reshape(self.groups, self.y[0], *self.y[2:], -1))

    def backward_data(self, w: np.ndarray, dy: np.ndarray) -> np.ndarray:
        padded, filters, rows = self._pad(np.zeros(self.x)), self._by_group(w), self._rows(self._grouped(dy))
        for tap, seen in self._taps():
            padded[seen] += (rows @ filters[tap]).reshape(padded[seen].shape)
        inside = (slice(before, before + size) for before, size in zip(self.pad_before, self.x[2:], strict=True))
        return self._channels_first(padded[:, :, *inside])

    def backward_filter(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        padded, columns = self._pad(x), self._rows(self._grouped(dy)).swapaxes(1, 2)
        dw = self._by_group(np.zeros(self.w))
        for tap, seen in self._taps():
            dw[tap] = columns @ self._rows(padded[seen])
        return np.moveaxis(dw, (-3, -2, -1), (0, 1, 2)).reshape(self.w)

    def _taps(self):
        """Each tap's index in the filter, and the part of the padded input that it sees."""
        for offsets in np.ndindex(*self.w[2:]):
            axes = zip(offsets, self.dilation, self.stride, self.y[2:], strict=True)
            seen = (slice(at * gap, at * gap + (size - 1) * step + 1, step) for at, gap, step, size in axes)
            yield tuple(-1 - at if self.flipped else at for at in offsets), (slice(None), slice(None), *seen)

    def _grouped(self, values: np.ndarray) -> np.ndarray:
        """N, C, spatial -> group, N, spatial, channel."""
        split = values.reshape(len(values), self.groups, -1, *values.shape[2:])
        return np.moveaxis(split, (1, 2), (0, -1))

    def _channels_first(self, grouped: np.ndarray) -> np.ndarray:
        return np.moveaxis(grouped, (0, -1), (1, 2)).reshape(grouped.shape[1], -1, *grouped.shape[2:-1])

    def _by_group(self, w: np.ndarray) -> np.ndarray:
        """K, C, spatial -> spatial, group, K, C."""
        split = w.reshape(self.groups, -1, *w.shape[1:])
        return np.ascontiguousarray(np.moveaxis(split, (0, 1, 2), (-3, -2, -1)))

    def _pad(self, x: np.ndarray) -> np.ndarray:
        margins = zip(self.pad_before, self.pad_after, strict=True)
        return np.pad(self._grouped(x), [(0, 0), (0, 0), *margins, (0, 0)])

    def _rows(self, grouped: np.ndarray) -> np.ndarray:
        return grouped.reshape(self.groups, -1, grouped.shape[-1])


def pointwise(node: dict, x: np.ndarray, other: np.ndarray | None) -> np.ndarray:
    """A pointwise node of a plan's JSON. `other` is its second operand, or in a backward mode dy."""
    mode = node["pointwiseMode"].removeprefix("CUDNN_POINTWISE_")
    low, high, slope = node.get("lowerClip"), node.get("upperClip"), node.get("lowerClipSlope")
    match mode:
        case "IDENTITY":
            return x
        case "ADD":
            return x + other
        case "MUL":
            return x * other
        case "RELU_FWD":
            return np.where(x < low, low + slope * (x - low), np.minimum(x, high))
        case "RELU_BWD":
            return other * np.where(x <= low, slope, x < high)
        case "ELU_FWD":
            return np.where(x < 0, node["alpha"] * np.expm1(x), x)
        case "ELU_BWD":
            return other * np.where(x < 0, node["alpha"] * np.exp(x), 1)
        case "TANH_FWD":
            return np.tanh(x)
        case "TANH_BWD":
            return other * (1 - np.tanh(x) ** 2)
        case "SIGMOID_FWD":
            return 1 / (1 + np.exp(-x))
        case "SIGMOID_BWD":
            return other * (1 - np.tanh(x / 2) ** 2) / 4
    raise NotImplementedError(f"The simulated cuDNN has no pointwise {mode} yet.")

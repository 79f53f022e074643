"""The tensors and workspace of one cuDNN call, checked against the simulated memory."""

from dataclasses import dataclass

import numpy as np

from tests.simulated_gpu import numerics
from tests.simulated_gpu.memory import NAN_BYTE, Allocation, Memory, host_bytes
from tests.simulated_gpu.state import require

_WORKSPACE_ALIGNMENT = 16
_SCRIBBLED_BYTES = 4 << 20  # at each end, so that a huge workspace stays cheap


@dataclass(frozen=True)
class Tensor:
    """As the real library describes it."""

    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = 1

    @property
    def itemsize(self) -> int:
        return np.dtype(numerics.STORAGE[self.dtype]).itemsize

    @property
    def nbytes(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.dims, self.strides, strict=True))
        return (last + 1) * self.itemsize

    def view(self, address: int) -> np.ndarray:
        strides = [stride * self.itemsize for stride in self.strides]
        return np.ndarray(self.dims, numerics.STORAGE[self.dtype], host_bytes(address, self.nbytes), 0, strides)


@dataclass
class Operand:
    name: str
    dtype: str
    stored: np.ndarray

    def load(self) -> np.ndarray:
        return numerics.decode(self.stored, self.dtype)

    def store(self, values: np.ndarray) -> None:
        self.stored[...] = numerics.encode(values, self.dtype)

    def blend(self, values: np.ndarray, beta: float) -> np.ndarray:
        return values + beta * self.load() if beta else values  # 0 * NaN would be NaN

    def require_apart_from(self, other: "Operand") -> None:
        require(not np.shares_memory(self.stored, other.stored), f"{self.name} overlaps {other.name}")


class Operands:
    def __init__(self, memory: Memory, device: int) -> None:
        self._memory = memory
        self._device = device
        self._tensors: list[Operand] = []
        self._workspace = np.empty(0, np.uint8)
        self.allocations: list[Allocation] = []

    def tensor(self, name: str, tensor: Tensor, address: int | None) -> Operand:
        alignment = max(tensor.alignment, tensor.itemsize)
        self.allocations.append(self._memory.claim(name, address, tensor.nbytes, self._device, alignment))
        self._tensors.append(Operand(name, tensor.dtype, tensor.view(address)))
        return self._tensors[-1]

    def host_scalar(self, name: str, tensor: Tensor, address: int | None) -> Operand:
        allocation = self._memory.containing(address or 0)
        on_host = address and (allocation is None or allocation.device is None)
        require(on_host, f"{name} is passed by value, so it must be on the host")
        return Operand(name, tensor.dtype, tensor.view(address).copy())

    def workspace(self, address: int | None, nbytes: int) -> None:
        """Call this after every `tensor`."""
        if nbytes:
            name = "the workspace"
            self.allocations.append(self._memory.claim(name, address, nbytes, self._device, _WORKSPACE_ALIGNMENT))
            self._workspace = host_bytes(address, nbytes)
            for operand in self._tensors:
                operand.require_apart_from(Operand(name, "", self._workspace))

    def split(self, results: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        """What is only read, and what is written."""
        reads = [each for each in self._tensors if not any(each is result for result in results)]
        return reads, [*results, Operand("the workspace", "", self._workspace)]

    def scribble(self) -> None:
        self._workspace[:_SCRIBBLED_BYTES] = NAN_BYTE
        self._workspace[-_SCRIBBLED_BYTES:] = NAN_BYTE

"""Stands in for libcudnn. Whatever is not simulated goes to the real library."""

import ctypes
import threading

from tests.simulated_gpu.driver import Driver
from tests.simulated_gpu.graph_api import GraphCalls
from tests.simulated_gpu.handles import HandleCalls
from tests.simulated_gpu.legacy import LegacyCalls
from tests.simulated_gpu.real_cudnn import SUCCESS, Failure, RealCudnn
from tests.simulated_gpu.state import Violation


class Cudnn:
    def __init__(self, driver: Driver, library: ctypes.CDLL, path: str) -> None:
        self._gpu = driver.gpu
        self._library = library
        self._thread = threading.local()
        real = RealCudnn(path)
        for calls in (
            HandleCalls(driver),
            LegacyCalls(driver, real),
            GraphCalls(driver, real, library, path),
        ):
            for name in dir(calls):
                if name.startswith("cudnn"):
                    setattr(self, name, self._entry_point(name, getattr(calls, name)))

    def __getattr__(self, name: str):
        return getattr(self._library, name)

    def cudnnGetLastErrorString(self, buffer, size):
        reason = vars(self._thread).pop("reason", None)
        if reason is None:
            self._library.cudnnGetLastErrorString(buffer, size)
        else:
            buffer.value = reason.encode()[: size - 1]

    def _entry_point(self, name: str, simulated):
        # The arguments cross a real C call with the package's argtypes, and arrive as C would see them.
        arrived = threading.local()
        prototype = ctypes.CFUNCTYPE(None, *getattr(self._library, name).argtypes)
        through_c = prototype(lambda *values: vars(arrived).setdefault("stack", []).append(values))

        def function(*arguments):
            with self._gpu.serving(name):
                try:
                    through_c(*arguments)
                except (ctypes.ArgumentError, TypeError) as error:
                    raise Violation(f"ctypes refuses the arguments: {error}") from error
                try:
                    return simulated(*arrived.stack.pop()) or SUCCESS
                except Failure as failure:
                    self._thread.reason = str(failure)
                    return failure.status

        return function

"""cuDNN's handle, which cannot be made without a GPU."""

import ctypes
from dataclasses import dataclass

from tests.simulated_gpu.driver import Driver
from tests.simulated_gpu.state import Resource
from tests.simulated_gpu.streams import Stream


@dataclass(eq=False)
class Handle(Resource):
    device: int
    stream: int = 0
    warm: bool = False


def stream_of(driver: Driver, handle: int) -> Stream:
    """The first work on a handle sets cuDNN up, which spoils any capture but a relaxed one."""
    state = driver.local(handle, Handle)
    stream = driver.local(state.stream, Stream)
    if stream.capture and not (state.warm or stream.capture.relaxed):
        stream.capture.invalidated = True
    else:
        state.warm = True
    return stream


class HandleCalls:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def cudnnCreate(self, result):
        self._driver.forbid_in_capture()
        handle = Handle("a cuDNN handle", self._driver.current_device())
        ctypes.c_void_p.from_address(result).value = self._driver.register(handle)

    def cudnnSetStream(self, handle, stream):
        self._driver.local(stream, Stream)
        self._driver.local(handle, Handle).stream = stream

    def cudnnDestroy(self, handle):
        self._driver.forbid_in_capture()
        self._driver.destroy(handle, Handle)

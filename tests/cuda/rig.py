"""A context, a stream and a cuDNN handle, with arrays moved in and out by one call."""

from ctypes import c_void_p

import numpy as np

from cudnngraph.backends.cuda.nvidia import nvrtc
from cudnngraph.backends.cuda.nvidia.cudnn import Handle
from cudnngraph.backends.cuda.nvidia.driver import Context, DeviceMemory, Module, Stream


class Rig:
    def __init__(self, gpu, ordinal=0):
        self.gpu = gpu
        self.context = Context(ordinal)
        self.stream = Stream(self.context)
        self.handle = Handle(self.stream)
        self._kept = []

    def allocate(self, nbytes):
        self._kept.append(DeviceMemory(self.context, nbytes))
        return self._kept[-1].address

    def put(self, array):
        address = self.allocate(array.nbytes)
        self.stream.upload(address, array)
        return address

    def pointer_to(self, array):
        return c_void_p(self.put(array))

    def get(self, address, count, dtype=np.float32):
        array = np.empty(count, dtype)
        self.stream.download(array, getattr(address, "value", address))
        self.stream.synchronize()
        return array

    def load(self, source, **options):
        return Module(self.context, nvrtc.compile_cubin(source, self.context.device.sm, **options))

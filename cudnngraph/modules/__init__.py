"""Modules, which bundle layers, and the Network, which trains them."""

from .darknet_files import load_darknet
from .module import Module
from .network import Network
from .onnx_files import load_onnx
from .parallel import CompressionModule, DecompressionModule, NeutralModule
from .single import OutputModule, VanillaModule
from .storage import load

__all__ = [
    "CompressionModule",
    "DecompressionModule",
    "Module",
    "Network",
    "NeutralModule",
    "OutputModule",
    "VanillaModule",
    "load",
    "load_darknet",
    "load_onnx",
]

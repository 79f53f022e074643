"""Inference of a network of ours by other libraries, in float32. Each gives a function that returns the output."""

import io
import sys
import warnings
from collections.abc import Callable

import numpy as np
import torch

import cudnngraph as cg

from . import peer

Run = Callable[[], np.ndarray]


def pytorch(network: cg.Network, variant: peer.Variant, x: np.ndarray) -> Run:
    twin = peer.Twin(network).to(memory_format=variant.memory_format(x.ndim)).eval()
    twin = torch.compile(twin, dynamic=False, options={"freezing": True}) if variant.compiled else twin
    return torch.no_grad()(lambda: twin(variant.tensor(x))[0].numpy())


def exported(network: cg.Network, x: np.ndarray) -> bytes:
    model = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(peer.Twin(network).eval(), (torch.from_numpy(x),), model, input_names=["x"], dynamo=False)
    return model.getvalue()


def onnx_runtime(model: bytes, x: np.ndarray, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def openvino(model: bytes, x: np.ndarray, threads: int) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # its converter, which sends usage statistics when it is imported
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # or it takes bfloat16 where the processor has it
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than it is given
        "ENABLE_CPU_PINNING": False,  # which would bind the thread that calls the others too
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True)[0]

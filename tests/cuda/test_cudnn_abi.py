"""Our copy of cuDNN's interface, checked by a C++ compiler against the headers of the installed cuDNN."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from cudnngraph.backends.cuda.nvidia import cudnn_abi as abi
from cudnngraph.backends.cuda.nvidia import loading
from tests.simulated_gpu import needs_simulator

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

# The runtime wheel's own header needs files that only the full toolkit has.
RUNTIME_API = "#pragma once\n#include <stddef.h>\nusing cudaStream_t = struct S*;\nusing cudaGraph_t = struct G*;\n"


@pytest.fixture
def refuted(tmp_path):
    """A function from claims in C++ to the compiler's complaints about them."""
    (tmp_path / "cuda_runtime_api.h").write_text(RUNTIME_API)
    folders = (tmp_path, Path(loading.cudnn().path).parents[1] / "include", loading.runtime_headers())

    def compile_claims(claims):
        lines = ["#include <cudnn.h>", "#include <type_traits>"]
        lines += [f'static_assert({claim}, "{claim}");' for claim in claims]
        command = ["g++", "-std=c++17", "-fsyntax-only", "-w", *(f"-I{f}" for f in folders), "-xc++", "-"]
        return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr

    return compile_claims


def carried_by(c_type, carrier):
    """Claims that a ctypes class has the size of a C type, and travels in the same kind of register."""
    is_pointer = carrier in (ctypes.c_void_p, ctypes.c_char_p)
    is_float = carrier in (ctypes.c_float, ctypes.c_double)
    yield f"sizeof({c_type}) == {ctypes.sizeof(carrier)}"
    yield f"std::is_pointer_v<{c_type}> == {int(is_pointer)}"
    yield f"std::is_floating_point_v<{c_type}> == {int(is_float)}"


def test_a_false_claim_is_refuted(refuted):
    assert "CUDNN_DATA_HALF == 3" in refuted(["CUDNN_DATA_HALF == 3"])


def test_every_enum_is_listed():
    enums = {value for value in vars(abi).values() if isinstance(value, type) and issubclass(value, int)}
    assert enums - {abi.IntEnum} == set(abi.ENUMS)


def test_constants(refuted):
    claims = []
    for enum, (c_type, pattern) in abi.ENUMS.items():
        for name, member in enum.__members__.items():
            constant = pattern.format(name)
            claims += [f"{constant} == {member.value}", f"std::is_same_v<decltype({constant}), {c_type}>"]
    claims += [
        f"CUDNN_CONVOLUTION_FWD_ALGO_COUNT == {len(abi.ForwardAlgorithm)}",
        f"CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT == {len(abi.BackwardDataAlgorithm)}",
        f"CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT == {len(abi.BackwardFilterAlgorithm)}",
    ]
    assert refuted(claims) == ""


def test_struct_layouts(refuted):
    claims = []
    for c_type, struct in abi.STRUCTS.items():
        claims.append(f"sizeof({c_type}) == {ctypes.sizeof(struct)}")
        for field, carrier in struct._fields_:
            claims.append(f"offsetof({c_type}, {field}) == {getattr(struct, field).offset}")
            claims += carried_by(f"decltype({c_type}::{field})", carrier)
    assert refuted(claims) == ""


def test_signatures(refuted):
    claims = []
    for name, (result, parameters) in abi.SIGNATURES.items():
        claims.append(f"std::is_same_v<decltype({name}), {result}({parameters})>")
        function = getattr(loading.cudnn().api, name)
        for c_type, carrier in zip(filter(None, parameters.split(", ")), function.argtypes, strict=True):
            claims += carried_by(c_type, carrier)
        if result != "void":
            claims += carried_by(result, function.restype)
    assert refuted(claims) == ""


def test_attribute_elements(refuted):
    assert set(abi.ELEMENT_TYPES) == set(abi.AttributeType)
    claims = [claim for c_type in abi.ELEMENT_TYPES.values() for claim in carried_by(c_type, abi.ctype(c_type))]
    assert refuted(claims) == ""

"""The part of cuDNN's C interface that we use, as tables that a test checks against its headers."""

import ctypes
from enum import IntEnum
from typing import Any


class Status(IntEnum):
    SUCCESS = 0
    NOT_INITIALIZED = 1001
    BAD_PARAM = 2000
    NOT_SUPPORTED = 3000
    INTERNAL_ERROR = 4000
    INTERNAL_ERROR_HOST_ALLOCATION_FAILED = 4003
    INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    EXECUTION_FAILED = 5000


class DataType(IntEnum):
    FLOAT = 0
    DOUBLE = 1
    HALF = 2
    BFLOAT16 = 9

    @property
    def itemsize(self) -> int:
        return {DataType.DOUBLE: 8, DataType.FLOAT: 4}.get(self, 2)

    @property
    def accumulator(self) -> "DataType":
        """The type of sums, and of alpha and beta."""
        return DataType.DOUBLE if self is DataType.DOUBLE else DataType.FLOAT


class MathType(IntEnum):
    DEFAULT_MATH = 0  # lets float32 run as TF32
    TENSOR_OP_MATH = 1
    TENSOR_OP_MATH_ALLOW_CONVERSION = 2  # lets float32 run as float16
    FMA_MATH = 3


class TensorFormat(IntEnum):
    NCHW = 0
    NHWC = 1


class ConvolutionMode(IntEnum):
    CONVOLUTION = 0
    CROSS_CORRELATION = 1


class Determinism(IntEnum):
    NON_DETERMINISTIC = 0
    DETERMINISTIC = 1


class NanPropagation(IntEnum):
    NOT_PROPAGATE_NAN = 0
    PROPAGATE_NAN = 1


class ForwardAlgorithm(IntEnum):
    IMPLICIT_GEMM = 0
    IMPLICIT_PRECOMP_GEMM = 1
    GEMM = 2
    DIRECT = 3
    FFT = 4
    FFT_TILING = 5
    WINOGRAD = 6
    WINOGRAD_NONFUSED = 7


class BackwardDataAlgorithm(IntEnum):
    ALGO_0 = 0
    ALGO_1 = 1
    ALGO_FFT = 2
    ALGO_FFT_TILING = 3
    ALGO_WINOGRAD = 4
    ALGO_WINOGRAD_NONFUSED = 5


class BackwardFilterAlgorithm(IntEnum):
    ALGO_0 = 0
    ALGO_1 = 1
    ALGO_FFT = 2
    ALGO_3 = 3
    ALGO_WINOGRAD = 4
    ALGO_WINOGRAD_NONFUSED = 5
    ALGO_FFT_TILING = 6


class PointwiseMode(IntEnum):
    ADD = 0
    MUL = 1
    IDENTITY = 21
    RELU_FWD = 100
    TANH_FWD = 101
    SIGMOID_FWD = 102
    ELU_FWD = 103
    RELU_BWD = 200
    TANH_BWD = 201
    SIGMOID_BWD = 202
    ELU_BWD = 203


class HeuristicMode(IntEnum):
    FALLBACK = 2
    A = 3


class NumericalNote(IntEnum):
    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = 1
    REDUCED_PRECISION_REDUCTION = 2
    FFT = 3
    NONDETERMINISTIC = 4
    WINOGRAD = 5
    WINOGRAD_TILE_4x4 = 6
    WINOGRAD_TILE_6x6 = 7
    WINOGRAD_TILE_13x13 = 8
    STRICT_NAN_PROP = 9


class BehaviorNote(IntEnum):
    RUNTIME_COMPILATION = 0


class DescriptorType(IntEnum):
    POINTWISE = 0
    CONVOLUTION = 1
    ENGINE = 2
    ENGINECFG = 3
    ENGINEHEUR = 4
    EXECUTION_PLAN = 5
    OPERATION_CONVOLUTION_FORWARD = 10
    OPERATION_CONVOLUTION_BACKWARD_FILTER = 11
    OPERATION_CONVOLUTION_BACKWARD_DATA = 12
    OPERATION_POINTWISE = 13
    OPERATIONGRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17
    DEVICEPROP = 38


class AttributeType(IntEnum):
    HANDLE = 0
    DATA_TYPE = 1
    BOOLEAN = 2
    INT64 = 3
    FLOAT = 4
    DOUBLE = 5
    VOID_PTR = 6
    CONVOLUTION_MODE = 7
    HEUR_MODE = 8
    NAN_PROPOGATION = 10  # cuDNN's spelling
    NUMERICAL_NOTE = 11
    POINTWISE_MODE = 14
    BACKEND_DESCRIPTOR = 15
    BEHAVIOR_NOTE = 19
    CHAR = 24


class Attribute(IntEnum):
    POINTWISE_MODE = 0
    POINTWISE_MATH_PREC = 1
    POINTWISE_NAN_PROPAGATION = 2
    POINTWISE_RELU_LOWER_CLIP = 3
    POINTWISE_RELU_UPPER_CLIP = 4
    POINTWISE_RELU_LOWER_CLIP_SLOPE = 5
    POINTWISE_ELU_ALPHA = 6
    CONVOLUTION_COMP_TYPE = 100
    CONVOLUTION_CONV_MODE = 101
    CONVOLUTION_DILATIONS = 102
    CONVOLUTION_FILTER_STRIDES = 103
    CONVOLUTION_POST_PADDINGS = 104
    CONVOLUTION_PRE_PADDINGS = 105
    CONVOLUTION_SPATIAL_DIMS = 106
    ENGINEHEUR_MODE = 200
    ENGINEHEUR_OPERATION_GRAPH = 201
    ENGINEHEUR_RESULTS = 202
    ENGINEHEUR_DEVICEPROP = 204
    ENGINECFG_ENGINE = 300
    EXECUTION_PLAN_HANDLE = 400
    EXECUTION_PLAN_ENGINE_CONFIG = 401
    EXECUTION_PLAN_WORKSPACE_SIZE = 402
    EXECUTION_PLAN_JSON_REPRESENTATION = 405
    EXECUTION_PLAN_DEVICEPROP = 407
    OPERATION_CONVOLUTION_FORWARD_ALPHA = 700
    OPERATION_CONVOLUTION_FORWARD_BETA = 701
    OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702
    OPERATION_CONVOLUTION_FORWARD_W = 703
    OPERATION_CONVOLUTION_FORWARD_X = 704
    OPERATION_CONVOLUTION_FORWARD_Y = 705
    OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706
    OPERATION_CONVOLUTION_BWD_DATA_BETA = 707
    OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708
    OPERATION_CONVOLUTION_BWD_DATA_W = 709
    OPERATION_CONVOLUTION_BWD_DATA_DX = 710
    OPERATION_CONVOLUTION_BWD_DATA_DY = 711
    OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712
    OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713
    OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714
    OPERATION_CONVOLUTION_BWD_FILTER_DW = 715
    OPERATION_CONVOLUTION_BWD_FILTER_X = 716
    OPERATION_CONVOLUTION_BWD_FILTER_DY = 717
    OPERATION_POINTWISE_PW_DESCRIPTOR = 750
    OPERATION_POINTWISE_XDESC = 751
    OPERATION_POINTWISE_BDESC = 752
    OPERATION_POINTWISE_YDESC = 753
    OPERATION_POINTWISE_DXDESC = 756
    OPERATION_POINTWISE_DYDESC = 757
    OPERATIONGRAPH_HANDLE = 800
    OPERATIONGRAPH_OPS = 801
    TENSOR_BYTE_ALIGNMENT = 900
    TENSOR_DATA_TYPE = 901
    TENSOR_DIMENSIONS = 902
    TENSOR_STRIDES = 903
    TENSOR_UNIQUE_ID = 906
    TENSOR_IS_VIRTUAL = 907
    TENSOR_IS_BY_VALUE = 908
    VARIANT_PACK_UNIQUE_IDS = 1000
    VARIANT_PACK_DATA_POINTERS = 1001
    VARIANT_PACK_WORKSPACE = 1003
    ENGINE_GLOBAL_INDEX = 1301
    ENGINE_NUMERICAL_NOTE = 1303
    ENGINE_BEHAVIOR_NOTE = 1305
    DEVICEPROP_HANDLE = 2701
    DEVICEPROP_JSON_REPRESENTATION = 2702


class AlgorithmPerformance(ctypes.Structure):
    """One entry of a search's result. The three passes share the layout."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


# Each enum's C type, and the pattern of its members' C names.
ENUMS: dict[type[IntEnum], tuple[str, str]] = {
    Status: ("cudnnStatus_t", "CUDNN_STATUS_{}"),
    DataType: ("cudnnDataType_t", "CUDNN_DATA_{}"),
    MathType: ("cudnnMathType_t", "CUDNN_{}"),
    TensorFormat: ("cudnnTensorFormat_t", "CUDNN_TENSOR_{}"),
    ConvolutionMode: ("cudnnConvolutionMode_t", "CUDNN_{}"),
    Determinism: ("cudnnDeterminism_t", "CUDNN_{}"),
    NanPropagation: ("cudnnNanPropagation_t", "CUDNN_{}"),
    ForwardAlgorithm: ("cudnnConvolutionFwdAlgo_t", "CUDNN_CONVOLUTION_FWD_ALGO_{}"),
    BackwardDataAlgorithm: ("cudnnConvolutionBwdDataAlgo_t", "CUDNN_CONVOLUTION_BWD_DATA_{}"),
    BackwardFilterAlgorithm: ("cudnnConvolutionBwdFilterAlgo_t", "CUDNN_CONVOLUTION_BWD_FILTER_{}"),
    PointwiseMode: ("cudnnPointwiseMode_t", "CUDNN_POINTWISE_{}"),
    HeuristicMode: ("cudnnBackendHeurMode_t", "CUDNN_HEUR_MODE_{}"),
    NumericalNote: ("cudnnBackendNumericalNote_t", "CUDNN_NUMERICAL_NOTE_{}"),
    BehaviorNote: ("cudnnBackendBehaviorNote_t", "CUDNN_BEHAVIOR_NOTE_{}"),
    DescriptorType: ("cudnnBackendDescriptorType_t", "CUDNN_BACKEND_{}_DESCRIPTOR"),
    AttributeType: ("cudnnBackendAttributeType_t", "CUDNN_TYPE_{}"),
    Attribute: ("cudnnBackendAttributeName_t", "CUDNN_ATTR_{}"),
}

STRUCTS: dict[str, type[ctypes.Structure]] = {
    "cudnnConvolutionFwdAlgoPerf_t": AlgorithmPerformance,
    "cudnnConvolutionBwdDataAlgoPerf_t": AlgorithmPerformance,
    "cudnnConvolutionBwdFilterAlgoPerf_t": AlgorithmPerformance,
}

# The C type of one element of an attribute.
ELEMENT_TYPES: dict[AttributeType, str] = {
    AttributeType.HANDLE: "cudnnHandle_t",
    AttributeType.DATA_TYPE: "cudnnDataType_t",
    AttributeType.BOOLEAN: "bool",
    AttributeType.INT64: "int64_t",
    AttributeType.FLOAT: "float",
    AttributeType.DOUBLE: "double",
    AttributeType.VOID_PTR: "void*",
    AttributeType.CONVOLUTION_MODE: "cudnnConvolutionMode_t",
    AttributeType.HEUR_MODE: "cudnnBackendHeurMode_t",
    AttributeType.NAN_PROPOGATION: "cudnnNanPropagation_t",
    AttributeType.NUMERICAL_NOTE: "cudnnBackendNumericalNote_t",
    AttributeType.POINTWISE_MODE: "cudnnPointwiseMode_t",
    AttributeType.BACKEND_DESCRIPTOR: "cudnnBackendDescriptor_t",
    AttributeType.BEHAVIOR_NOTE: "cudnnBackendBehaviorNote_t",
    AttributeType.CHAR: "char",
}

_STATUS = "cudnnStatus_t"
_HANDLE = "cudnnHandle_t"
_TENSOR = "cudnnTensorDescriptor_t"
_FILTER = "cudnnFilterDescriptor_t"
_CONVOLUTION = "cudnnConvolutionDescriptor_t"
_BACKEND = "cudnnBackendDescriptor_t"
_ATTRIBUTE = f"{_BACKEND}, cudnnBackendAttributeName_t, cudnnBackendAttributeType_t, int64_t"
_IN = "const void*"
_INTS = "const int*"
_WORKSPACE = "void*, size_t"


def _pass_signatures(name: str, short: str, first: str, second: str, result: str) -> dict[str, tuple[str, str]]:
    """The four calls of one pass, which reads `first` and `second` and writes `result`."""
    algorithm = f"cudnnConvolution{short}Algo_t"
    ranking = f"int, int*, cudnnConvolution{short}AlgoPerf_t*"
    problem = f"{_HANDLE}, {first}, {second}, {_CONVOLUTION}, {result}"
    inputs = f"{first}, {_IN}, {second}, {_IN}, {_CONVOLUTION}"
    output = f"{result}, void*"
    search = f"{_HANDLE}, {inputs}, {output}, {ranking}, {_WORKSPACE}"
    parameters = {
        f"cudnnGetConvolution{name}Algorithm_v7": f"{problem}, {ranking}",
        f"cudnnGetConvolution{name}WorkspaceSize": f"{problem}, {algorithm}, size_t*",
        f"cudnnFindConvolution{name}AlgorithmEx": search,
        f"cudnnConvolution{name}": f"{_HANDLE}, {_IN}, {inputs}, {algorithm}, {_WORKSPACE}, {_IN}, {output}",
    }
    return {function: (_STATUS, listed) for function, listed in parameters.items()}


# Each function's result type and parameter types, in C.
SIGNATURES: dict[str, tuple[str, str]] = {
    "cudnnGetVersion": ("size_t", ""),
    "cudnnGetCudartVersion": ("size_t", ""),
    "cudnnGetErrorString": ("const char*", _STATUS),
    "cudnnGetLastErrorString": ("void", "char*, size_t"),
    "cudnnCreate": (_STATUS, f"{_HANDLE}*"),
    "cudnnDestroy": (_STATUS, _HANDLE),
    "cudnnSetStream": (_STATUS, f"{_HANDLE}, cudaStream_t"),
    "cudnnCreateTensorDescriptor": (_STATUS, f"{_TENSOR}*"),
    "cudnnSetTensorNdDescriptor": (_STATUS, f"{_TENSOR}, cudnnDataType_t, int, {_INTS}, {_INTS}"),
    "cudnnDestroyTensorDescriptor": (_STATUS, _TENSOR),
    "cudnnCreateFilterDescriptor": (_STATUS, f"{_FILTER}*"),
    "cudnnSetFilterNdDescriptor": (_STATUS, f"{_FILTER}, cudnnDataType_t, cudnnTensorFormat_t, int, {_INTS}"),
    "cudnnDestroyFilterDescriptor": (_STATUS, _FILTER),
    "cudnnCreateConvolutionDescriptor": (_STATUS, f"{_CONVOLUTION}*"),
    "cudnnSetConvolutionNdDescriptor": (
        _STATUS,
        f"{_CONVOLUTION}, int, {_INTS}, {_INTS}, {_INTS}, cudnnConvolutionMode_t, cudnnDataType_t",
    ),
    "cudnnSetConvolutionGroupCount": (_STATUS, f"{_CONVOLUTION}, int"),
    "cudnnSetConvolutionMathType": (_STATUS, f"{_CONVOLUTION}, cudnnMathType_t"),
    "cudnnGetConvolutionNdForwardOutputDim": (_STATUS, f"{_CONVOLUTION}, {_TENSOR}, {_FILTER}, int, int*"),
    "cudnnDestroyConvolutionDescriptor": (_STATUS, _CONVOLUTION),
    **_pass_signatures("Forward", "Fwd", _TENSOR, _FILTER, _TENSOR),
    **_pass_signatures("BackwardData", "BwdData", _FILTER, _TENSOR, _TENSOR),
    **_pass_signatures("BackwardFilter", "BwdFilter", _TENSOR, _TENSOR, _FILTER),
    "cudnnBackendCreateDescriptor": (_STATUS, f"cudnnBackendDescriptorType_t, {_BACKEND}*"),
    "cudnnBackendSetAttribute": (_STATUS, f"{_ATTRIBUTE}, {_IN}"),
    "cudnnBackendGetAttribute": (_STATUS, f"{_ATTRIBUTE}, int64_t*, void*"),
    "cudnnBackendFinalize": (_STATUS, _BACKEND),
    "cudnnBackendExecute": (_STATUS, f"{_HANDLE}, {_BACKEND}, {_BACKEND}"),
    "cudnnBackendDestroyDescriptor": (_STATUS, _BACKEND),
}

_PLAIN_TYPES: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "const char*": ctypes.c_char_p,
    **{c_name: ctypes.c_int for c_name, _ in ENUMS.values()},
    **dict.fromkeys((_HANDLE, _TENSOR, _FILTER, _CONVOLUTION, _BACKEND, "cudaStream_t"), ctypes.c_void_p),
}


def ctype(c_name: str) -> Any:
    """The ctypes class that carries a value of this C type."""
    if c_name.endswith("*"):
        return _PLAIN_TYPES.get(c_name, ctypes.c_void_p)
    return _PLAIN_TYPES[c_name]


def declare(library: ctypes.CDLL) -> None:
    """Give every function its types. Without them ctypes would cut pointers to 32 bits."""
    for name, (result, parameters) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype = ctype(result)
        function.argtypes = [ctype(parameter) for parameter in parameters.split(", ") if parameter]

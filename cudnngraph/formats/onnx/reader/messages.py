"""How errors name the parts of a file."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
from onnx import TensorProto

from ....core.errors import ArgumentError, Error, FormatError, UnsupportedError, blaming


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """Whatever goes wrong inside is the file's doing, and not the caller's."""
    with blaming(subject):
        try:
            yield
        except ArgumentError as error:
            raise UnsupportedError(str(error)) from error
        except Error:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise FormatError(f"it is damaged ({type(error).__name__}: {error}).") from error


def title(node: onnx.NodeProto) -> str:
    return f'{node.op_type} "{node.name or next(iter(node.output), "")}"'


def type_name(data_type: int) -> str:
    known = data_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(data_type).lower() if known else f"type {data_type}"

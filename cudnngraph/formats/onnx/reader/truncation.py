"""Where a file that protobuf will not parse was cut. Nodes are written before weights, so the layer can be named."""

from collections.abc import Iterator
from contextlib import suppress

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from .messages import title

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
NODE = onnx.GraphProto.NODE_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
NAME = onnx.TensorProto.NAME_FIELD_NUMBER


def where_it_ends(data: bytes) -> str:
    cut_graph = next((body for number, body, whole in _fields(memoryview(data)) if number == GRAPH and not whole), None)
    nodes = []
    with suppress(DecodeError):
        for number, body, whole in _fields(cut_graph or memoryview(b"")):
            if number == NODE and whole:
                nodes.append(onnx.NodeProto.FromString(bytes(body)))
            elif number == NODE and nodes:
                return f"it is cut short after {title(nodes[-1])}"
            elif number == INITIALIZER and not whole:
                names = [bytes(text).decode(errors="replace") for field, text, _ in _fields(body) if field == NAME]
                for node in nodes:
                    if names and names[0] in node.input:
                        return f'it is cut short in "{names[0]}" of {title(node)}'
    return "it is cut short, damaged or not an ONNX file"


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, bool]]:
    """The number and bytes of each field that has a length, and whether all of them are there."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 not in (0, 2):  # the messages walked here have only integers and lengths
            return
        length, at = _varint(data, at)
        if key & 7 == 2:
            yield key >> 3, data[at : at + length], at + length <= len(data)
            at += length


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    return 0, len(data)

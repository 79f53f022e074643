"""Files made without the code under test."""

import struct
import zlib

import numpy as np

PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def noise(shape, dtype="uint8", seed=0):
    """Values over the whole range of an integer type, or far outside [0, 1]."""
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.normal(0, 1000, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def png(width, height, depth, colour_type, rows, **chunks):
    """`rows` are packed and unfiltered."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    tagged = [name.encode() + body for name, body in parts.items()]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in tagged)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png_of(planes, **chunks):
    """From (channels, height, width) of uint8 or uint16."""
    channels, height, width = planes.shape
    rows = np.moveaxis(planes, 0, -1).astype(planes.dtype.newbyteorder(">"))
    return png(
        width, height, 8 * planes.itemsize, PNG_COLOUR_TYPES[channels], [row.tobytes() for row in rows], **chunks
    )


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def damaged(data, random):
    """Cut short, or with a few bytes changed, most often near the start."""
    if random.random() < 0.3:
        return data[: random.integers(len(data))]
    changed = np.frombuffer(data, np.uint8).copy()
    changed[(random.random(random.integers(1, 4)) ** 3 * len(data)).astype(int)] = random.integers(256)
    return changed.tobytes()

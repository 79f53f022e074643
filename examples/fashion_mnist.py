"""Fashion-MNIST, from its four gzipped IDX files."""

import gzip
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path: Path) -> np.ndarray:
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Install Debian's dataset-fashion-mnist, or name the files' folder.")
    data = gzip.decompress(path.read_bytes())
    axes = data[3]
    return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(np.frombuffer(data, ">u4", axes, offset=4))


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images of "train" or "t10k" as (count, 1, 28, 28) from 0 to 1, and their labels."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    return images[:, None] / np.float32(255), read_idx(folder / f"{part}-labels-idx1-ubyte.gz")

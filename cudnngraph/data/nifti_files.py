"""NIfTI, through nibabel's headers. Its axes run from X on, and so are the reverse of their stored order."""

import errno
import gzip
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from ..core.errors import FileError, FormatError
from ..core.wording import show_dims
from ..interchange.arrays import Array
from ..system.files import written_aside
from .raster import Raster, import_codec, reading, require_within_limit

AXES = "XYZTCQQ"
UNITS = {1: "meter", 2: "mm", 3: "micron"}
MOST_UNPACKED_IN_MEMORY = 2**27  # bytes
GZIP, MOST_PACKING = b"\x1f\x8b", 1032  # the second is the best ratio that deflate can reach
QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
SIGNATURES = (GZIP, *(size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big")))


@contextmanager
def opened(path: Path, head: bytes) -> Iterator[Raster]:
    nibabel = import_codec("nibabel", path)
    packed = head.startswith(GZIP)
    with ExitStack() as stack:
        with reading(path, "a NIfTI image"):
            file: Any = stack.enter_context((gzip.open if packed else open)(path, "rb"))
            second = nibabel.Nifti2Header.may_contain_header(file.read(540))
            file.seek(0)
            header = (nibabel.Nifti2Header if second else nibabel.Nifti1Header).from_fileobj(file)
            _normalise_rotation(header)
            sizes, stored = (*header.get_data_shape(), 1), header.get_data_dtype()
            start = header.get_data_offset() or header.single_vox_offset  # as the standard reads a 0
            shape, (slope, intercept) = sizes[: max(len(sizes) - 1, 2)], header.get_slope_inter()
            if math.prod(shape) * stored.itemsize > path.stat().st_size * (MOST_PACKING if packed else 1):
                raise EOFError(f"it is too small for {show_dims(shape)} values")
        if stored.kind not in "iuf":
            raise FormatError(f"{path} holds colours or complex numbers. Export it in integers or floats.")
        require_within_limit(path, (*shape[:2], min(*shape, 1)))
        scaled, nbytes = slope is not None and (slope, intercept) != (1, 0), math.prod(shape[:2]) * stored.itemsize

        def read_frame(number: int) -> Array:
            nonlocal file
            if isinstance(file, gzip.GzipFile) and start + number * nbytes < file.tell():
                file = stack.enter_context(_unpacked(path, file))  # or each step back would unpack it from its start
            file.seek(start + number * nbytes)
            if len(data := file.read(nbytes)) < nbytes:
                raise EOFError(f"plane {number + 1} lacks some of its pixels")
            if number + 1 == math.prod(shape[2:]):
                file.read(1)  # which makes gzip compare its checksum
            return np.frombuffer(data, stored) * float(slope) + intercept if scaled else np.frombuffer(data, stored)

        dtype, axes = np.dtype(np.float32) if scaled else stored.newbyteorder("="), AXES[: len(shape)]
        zooms = zip("XYZ", header.get_zooms(), strict=False)
        yield Raster(
            *(path, axes[::-1], shape[::-1], dtype, read_frame, math.prod(shape[2:]), "nifti"),
            details={"header": header, "channels": {}},
            scale={axis: float(size) for axis, size in zooms if math.isfinite(size)},
            unit=UNITS.get(int(header["xyzt_units"]) % 8, ""),
            stains=math.prod(shape[4:5]) > 1,
            maker=header["aux_file"].item().decode("latin-1"),
        )


def _normalise_rotation(header: Any) -> None:
    """Rounding can leave a half turn's quaternion longer than 1. NIfTI's own library mends that, and nibabel raises."""
    if (length := math.hypot(*(float(header[part]) for part in QUATERNION))) > 1:
        for part in QUATERNION:
            header[part] = float(header[part]) / length


@contextmanager
def _unpacked(path: Path, packed: gzip.GzipFile) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(MOST_UNPACKED_IN_MEMORY) as file:
        try:
            packed.seek(0)
            shutil.copyfileobj(packed, file)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise FileError(f"{tempfile.gettempdir()} has no room to unpack {path}. Set TMPDIR.") from error
        yield file


def write(path: Path, raster: Raster, pages: Iterable[Array]) -> None:
    """Under the input's header, and so with its affine."""
    header = raster.details["header"].copy()
    header.set_data_dtype(raster.dtype)
    header.set_data_shape(raster.shape[::-1])
    header.set_slope_inter(1, 0)
    header["aux_file"], header["vox_offset"] = raster.maker, 0
    if "channels" not in raster.details:
        header["cal_min"] = header["cal_max"] = 0

    def store(file: BinaryIO) -> None:
        header.write_to(file)
        part = header.get_data_offset(), math.prod(raster.shape) * raster.dtype.itemsize
        raster.store(file, [part], header.get_data_dtype(), pages)

    with written_aside(path) as aside, aside.open("wb") as file:
        if path.suffix.lower() != ".gz":
            return store(file)
        with tempfile.TemporaryFile(dir=aside.parent) as raw, gzip.GzipFile("", "wb", 1, file, 0) as packed:
            store(raw)
            raw.seek(0)
            return shutil.copyfileobj(raw, packed)

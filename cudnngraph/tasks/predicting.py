"""From image files to result files. A file that fails costs only its own result."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.errors import Error, FileError, UnsupportedError, blaming
from ..data.collection import Source
from ..data.folders import channel_files
from ..data.image_files import FORMATS, NIFTI, TIFF, obstacle_to, stored_format, suffix_of, write_raster
from ..data.raster import MAKER, Raster
from ..data.tiff_forms import as_ome
from ..interchange.arrays import Array
from ..system.files import remove_leftovers, write_atomically
from ..system.progress import progress_bar
from . import measuring, placement, sources
from .originals import replacing, require_free
from .reading import Image
from .trained import Classifier, Finder, Restorer, Segmenter, Trained

CLASSES_FILE = "predictions.csv"
CLASSES_HEADING = ("file", "page", "class", "probability")
CLASSIFIED_AT_ONCE = 2**22  # values
MOST_OBJECTS = 2**16 - 1
IMAGEJ_LOOKS = ("mode", "Labels", "LUTs")  # the rest of what it says of channels is ranges and a calibration
GDAL_UNITS = re.compile(r'\s*<Item [^>]*role="(?:scale|offset)".*?</Item>')
FORMULA = re.compile(r"\s*(?:[=@]|[-+](?!\d+(?:\.\d+)?\Z))|[\t\r]")  # how a cell that a spreadsheet would run starts


def result_of(
    model: Restorer | Segmenter, image: Image, gain: float, probabilities: bool = False
) -> tuple[Raster, Iterable[Array]]:
    """The record of an image's result, and its pages, which are made as they are asked for."""
    given = map(image.pixels, image.samples)
    scaled = ((each.pages[0], each.nodata) for each in (pixels.times(gain) for pixels in given))
    results: Iterable[Array]
    if isinstance(model, Restorer):
        kept = raster = _in_type(image.raster, model.dtype)
        results = (model.restore(each, kept.dtype, kept.nodata, gain) for each in given)
    elif probabilities:
        raster = image.raster.with_stains(len(model.coding.codes), np.dtype(np.float32))
        results = (model.probabilities(*each) for each in scaled)
    elif isinstance(model, Finder):
        raster, results = _numbered(image.raster, (model.objects(*each) for each in scaled))
    else:
        raster, coded = model.coding.result(image.raster)
        results = (coded(model.label(*each)) for each in scaled)
    raster, pages = placement.turned_back(raster, _planes(image.samples, results) if model.volumes else results)
    return as_ome(raster) if probabilities and raster.form == "nifti" else raster, pages


def write_images(
    model: Restorer | Segmenter,
    inputs: Sequence[Path],
    folder: Path,
    axes: str | None,
    failures: list[Error],
    probabilities: bool = False,
) -> list[Path]:
    """A result for each image, under its name and in its subfolder. Gives those that were written."""
    named = _named_sources(model, inputs, folder)
    outputs = {
        source: folder / (_as_tiff(name) if probabilities else _result_name(model, name)) for source, name in named
    }
    require_free(outputs, inputs)
    _make_folder(folder)
    remove_leftovers(outputs.values())
    written, rows = [], [measuring.heading(model.volumes)]
    counting = isinstance(model, Finder) and not probabilities

    def write(source: Source, image: Image, gain: float) -> None:
        output, (raster, pages) = outputs[source], result_of(model, image, gain, probabilities)
        own: list[tuple[str, ...]] = []
        if counting:
            pages = measuring.measured(Image([raster], model.volumes), pages, own)
        _make_folder(output.parent)
        with replacing(output):
            write_raster(output, replace(raster, maker=MAKER), pages)
        for path, data in placement.sidecars(source.path, output):
            _write_text(path, data)
        written.append(output)
        rows.extend(own)

    try:
        _for_each_image(model, list(outputs), axes, write, failures)
    finally:  # also after Ctrl-C
        if counting and written:
            _write_table(folder / measuring.OBJECTS_FILE, rows)
    return written


def write_classes(
    model: Classifier, inputs: Sequence[Path], folder: Path, axes: str | None, failures: list[Error]
) -> list[tuple[str, ...]]:
    """One table for all the images. Gives its rows."""
    rows: list[tuple[str, ...]] = [CLASSES_HEADING]
    found = list(dict(_named_sources(model, inputs, folder)))
    _make_folder(folder)

    def classify(source: Source, image: Image, gain: float) -> None:
        count, *page = image.raster.dims
        step = max(1, CLASSIFIED_AT_ONCE // math.prod(page))
        runs = (range(count)[start : start + step] for start in range(0, count, step))
        parts = [model.probabilities(image.pixels(pages).times(gain)) for pages in runs]
        for number, shares in enumerate(np.concatenate(parts)):
            rows.append((str(source.path), str(number), model.classes[shares.argmax()], f"{shares.max():.4f}"))

    try:
        _for_each_image(model, found, axes, classify, failures)
    finally:  # also after Ctrl-C
        if len(rows) > 1:
            _write_table(folder / CLASSES_FILE, rows)
    return rows


def _for_each_image(
    model: Trained,
    found: list[Source],
    axes: str | None,
    use: Callable[[Source, Image, float], None],
    failures: list[Error],
) -> None:
    reader = model.reader(axes)
    with progress_bar("predicting", len(found)) as advance:
        for source in found:
            try:
                with blaming(str(source.path)), reader.open(source) as image:
                    use(source, image, model.gain_for(image))
            except Error as error:
                failures.append(type(error)(str(error)))  # without its traceback, which holds the pixels
            advance(source.path.name)


def _write_table(path: Path, rows: Iterable[Sequence[str]]) -> None:
    _write_text(path, "".join(map(_csv_line, rows)).encode(errors="surrogateescape"))


def _csv_line(cells: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow("'" + cell if FORMULA.match(cell) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n") + "\n"  # under its own ending, csv quotes a carriage return too


def _named_sources(model: Trained, inputs: Sequence[Path], results: Path) -> Iterator[tuple[Source, Path]]:
    """Each with its path within the input that it was found in."""
    places = {
        path: path.relative_to(given) if given.is_dir() else Path(path.name)
        for given in inputs
        for path in sources.listed(given, results).files
    }
    for case, (first, *more) in channel_files(places).items() if model.facts.get("channel_files") else ():
        yield Source(first, more_channels=tuple(more)), places[first].with_name(case.name)
        for path in (first, *more):
            del places[path]
    yield from ((Source(path), name) for path, name in places.items())


def _result_name(model: Restorer | Segmenter, name: Path) -> Path:
    """The input's, unless its format cannot hold the result."""
    suffix = suffix_of(name)
    if suffix not in FORMATS:
        return _as_tiff(name)
    if FORMATS[suffix] in (TIFF, NIFTI):
        return name
    if isinstance(model, Segmenter):
        needed = ".png" if model.coding.dtype in ("bool", "uint8", "uint16") else ".tif"
    else:
        needed = ".png" if suffix == ".gif" else suffix
        if model.dtype and obstacle_to(FORMATS[needed], Raster(name, "YX", (1, 1), model.dtype, np.zeros)):
            needed = ".tif"
    return name if suffix == needed else name.with_suffix(needed)


def _planes(samples: Sequence[range], volumes: Iterable[Array]) -> Iterator[Array]:
    """In the order of the file's pages."""
    waiting, due = dict[int, Array](), 0
    for numbers, volume in zip(samples, volumes, strict=True):
        waiting.update(zip(numbers, volume.swapaxes(0, 1), strict=True))
        while due in waiting:
            yield waiting.pop(due)
            due += 1


def _numbered(image: Raster, results: Iterator[Array]) -> tuple[Raster, Iterator[Array]]:
    """In 16 bits, unless the first has so many objects that another might have too many."""
    first = next(results)
    many = first.max() > MOST_OBJECTS // (1 if image.dims[0] == 1 else 4)
    dtype, most = (
        (np.float32, 2**24)
        if many and image.form == "imagej"
        else (np.int32, 2**31)
        if many
        else (np.uint16, MOST_OBJECTS)
    )

    def stored(objects: Array) -> Array:
        if objects.max() > most or (many and stored_format(image.path) not in (TIFF, NIFTI)):
            raise UnsupportedError(f"its result cannot number {objects.max():,} objects. Save it as a TIFF of its own.")
        return objects.astype(dtype)[None]

    raster = image.with_channels(1, dtype=np.dtype(dtype), palette=None)
    return raster, map(stored, itertools.chain([first], results))


def _as_tiff(name: Path) -> Path:
    suffix = suffix_of(name)
    if suffix not in FORMATS:
        return name.with_name(f"{name.name}.tif")
    return name if FORMATS[suffix] is TIFF else name.with_name(f"{name.name[: -len(suffix)]}.tif")


def _in_type(raster: Raster, dtype: np.dtype[np.generic] | None) -> Raster:
    """What the file says of its values does not hold in another type."""
    if dtype is None or dtype == raster.dtype:
        return raster
    if raster.form in ("nifti", "imagej", "ome") and dtype == np.float16:
        dtype = np.dtype(np.float32)
    limits = np.finfo(dtype.name) if dtype.kind == "f" else np.iinfo(dtype.name)
    nodata = raster.nodata and float(np.clip(np.nan_to_num(raster.nodata), limits.min, limits.max).astype(dtype))
    channels = dict(raster.details.get("channels", {}))
    if "metadata" in channels:
        channels["metadata"] = {key: value for key, value in channels["metadata"].items() if key in IMAGEJ_LOOKS}
    if "gdal" in channels:
        channels["gdal"] = GDAL_UNITS.sub("", channels["gdal"])
    return replace(raster, dtype=dtype, nodata=nodata, details={**raster.details, "channels": channels})


def _write_text(path: Path, data: bytes) -> None:
    with suppress(OSError):
        if path.read_bytes() == data:
            return
    with replacing(path):
        write_atomically(path, data)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}. Choose another --out.") from error

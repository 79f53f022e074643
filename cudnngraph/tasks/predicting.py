"""From image files to result files. A file that fails costs only its own result."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.errors import Error, FileError, blaming
from ..data.collection import Source
from ..data.folders import channel_files
from ..data.image_files import FORMATS, NIFTI, TIFF, obstacle_to, suffix_of, write_raster
from ..data.raster import MAKER, Raster
from ..system.files import remove_leftovers, write_atomically
from ..system.progress import progress_bar
from . import measuring, placement, sources
from .applying import Trained
from .originals import replacing, require_free
from .reading import Image
from .results import result_of
from .stopping import exiting_on_sigterm
from .trained import Classifier, Finder, Restorer, Segmenter

CLASSES_FILE = "predictions.csv"
CLASSES_HEADING = ("file", "page", "class", "probability")
CLASSIFIED_VALUES = 2**22  # at once
FORMULA = re.compile(r"\s*(?:[=@]|[-+](?!\d+(?:\.\d+)?\Z))|[\t\r]")  # how a cell that a spreadsheet would run starts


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
        step = max(1, CLASSIFIED_VALUES // math.prod(page))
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
    with exiting_on_sigterm(), progress_bar("predicting", len(found)) as advance:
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


def _as_tiff(name: Path) -> Path:
    suffix = suffix_of(name)
    if suffix not in FORMATS:
        return name.with_name(f"{name.name}.tif")
    return name if FORMATS[suffix] is TIFF else name.with_name(f"{name.name[: -len(suffix)]}.tif")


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

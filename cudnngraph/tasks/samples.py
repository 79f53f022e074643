"""The validation images on which a model does worst, as rows of pictures."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data import objects
from ..data.channels import with_channels
from ..data.collection import Collection, Contents, Pixels
from ..data.images import to_present
from ..data.levels import Levels
from ..interchange.arrays import Array
from .applying import Trained
from .pictures import Panels, viewable
from .restore import with_noise
from .trained import Classifier, Finder, Restorer, Segmenter

ROWS, CLASSIFIED_COLUMNS = 4, 6
WINDOWS = {2: (384, 384), 3: (64, 128, 128)}  # the most of an image that a row is about
JUDGED_PIXELS, JUDGED_IMAGES, CLASSIFIED_IMAGES = 2**21, 32, 256
MISSED, ADDED, CONFUSED, UNLABELLED = (0.1, 0.5, 1), (1, 0.25, 0.1), (1, 0.9, 0), (0.5, 0.5, 0.5)


class Row(NamedTuple):
    errors: Array  # (*space), with NaN where none can be told
    cells: list[tuple[str, Array]]  # (1 or 3, *space)


def worst(model: Trained, collection: Collection, images: Array) -> Panels:
    """`images` index those of the collection."""
    if isinstance(model, Classifier):
        return _classified(model, collection, _evenly(images, CLASSIFIED_IMAGES))
    assert isinstance(model, Restorer | Segmenter)
    chosen, rows = _evenly(images, JUDGED_IMAGES), []
    for source, page in collection.images[chosen].tolist():
        for place, part in _windows(model, collection[source], page, JUDGED_PIXELS // len(chosen)):
            row = _row(model, part)
            errors, name = np.ma.masked_invalid(row.errors), _name(collection, source, page)
            if errors.ndim == 3:
                plane = int(errors.sum(axis=(1, 2)).argmax())
                place, row = (
                    (place[0] + plane, *place[1:]),
                    row._replace(cells=[(a, b[:, plane]) for a, b in row.cells]),
                )
            at = ", ".join(f"{axis} {start}" for axis, start in zip("xyz", place[::-1], strict=False) if start)
            (_, given), *others = row.cells
            rows.append((errors.mean() if errors.count() else 0, [(f"{name}\n{at}".strip(), given), *others]))
            rows = sorted(rows, key=lambda each: -each[0])[:ROWS]
    return [cells for _, cells in rows]


def _windows(model: Trained, contents: Contents, page: int, pixels: int) -> Iterator[tuple[tuple[int, ...], Contents]]:
    """Some parts of a page with about so many pixels in all, and where each starts. They hold labels, if any does."""
    (images, targets, labels), size = contents, contents.images.pages.shape[2:]
    sides = list(map(min, size, WINDOWS[len(size)]))
    starts = (
        np.linspace(0, whole - side, -(-whole // side), dtype=int) for whole, side in zip(size, sides, strict=True)
    )
    boxes = [tuple(map(slice, place, np.add(place, sides))) for place in itertools.product(*starts)]
    if labels is not None and isinstance(model, Segmenter):
        boxes = [box for box in boxes if labels[page][box].min() < len(model.coding.codes)] or boxes
    for index in _evenly(np.arange(len(boxes)), max(1, pixels // math.prod(sides))):
        box: Any = (slice(page, page + 1), ..., *boxes[index])
        part = images._replace(pages=images.pages[box]), targets and targets._replace(pages=targets.pages[box])
        yield tuple(each.start for each in boxes[index]), Contents(*part, None if labels is None else labels[box])


def _row(model: Restorer | Segmenter, part: Contents) -> Row:
    if isinstance(model, Restorer):
        return _restored(model, part)
    return _found(model, part) if isinstance(model, Finder) else _segmented(model, part)


def _restored(model: Restorer, part: Contents) -> Row:
    """Without a clean version, what counts as the error is all that the model took away."""
    truth, sigma = part.targets or part.images, model.facts.get("sigma")
    given, clean = (_floats(each, model) for each in (part.images, truth))
    levels = Levels.of(clean[None])
    if sigma and model.range:
        given = with_noise(given, sigma, model.range * levels.shares, seed=0)
    result = model.restore(Pixels(given[None], part.images.stains), given.dtype)
    errors, blind = np.square(result - clean).mean(axis=0), model.facts.get("self_supervised")
    gaps = np.nan_to_num(result - clean)[:3].mean(axis=0, keepdims=True)
    cells = [
        ("input", viewable(given, Levels.of(given[None]) if part.targets else levels)),
        *([("truth", viewable(clean, levels))] if sigma or part.targets else []),
        ("result", viewable(result, levels)),
        ("what was removed" if blind else "errors, stretched", (0.5 + gaps / (6 * gaps.std() or 1)).clip(0, 1)),
    ]
    return Row(errors, cells)


def _segmented(model: Segmenter, part: Contents) -> Row:
    assert part.labels is not None
    given, truth, classes = _floats(part.images, model), part.labels[0], len(model.coding.codes)
    result = model.label(part.images.pages[0], part.images.nodata)
    shown, wrong = viewable(given, Levels.of(given[None])), (result != truth) & (truth < classes)
    errors = _marked(shown, {CONFUSED: wrong, MISSED: wrong & (result == 0), ADDED: wrong & (truth == 0)})
    colours = np.vstack([model.coding.colours() / 255, UNLABELLED]).T
    cells = [("input", shown), ("truth", colours[:, truth]), ("result", colours[:, result])]
    legend = f"blue: taken for {model.coding.names[0]}\nred: should be {model.coding.names[0]}"
    return Row(np.where(truth < classes, wrong, np.nan), [*cells, (legend + ", yellow: other" * (classes > 2), errors)])


def _found(model: Finder, part: Contents) -> Row:
    """An object is wrong if it has no partner at an IoU of a half."""
    assert part.labels is not None
    given, void = _floats(part.images, model), part.labels[0] == objects.UNLABELLED
    sides = objects.from_classes(part.labels[0]), model.objects(part.images.pages[0], part.images.nodata)
    overlaps = objects.best_overlaps(sides[0], sides[1] * ~void)
    missed, added = ((best < 0.5)[numbers] & ~void for best, numbers in zip(overlaps, sides, strict=True))
    colours = np.random.default_rng(0).uniform(0.25, 1, (3, 1 + max(each.max() for each in sides)))
    colours[:, 0], shown = 0, viewable(given, Levels.of(given[None]))
    counts = [np.count_nonzero(best < 0.5) for best in overlaps]
    errors = _marked(shown, {MISSED: missed, ADDED: added, CONFUSED: missed & added})
    cells = [
        ("input", shown),
        (f"truth: {sides[0].max()}", _marked(colours[:, sides[0]], {UNLABELLED: void}, dimmed=False)),
        (f"result: {sides[1].max()}", colours[:, sides[1]]),
        (f"blue: {counts[0]} missed, red: {counts[1]} false\nyellow: both", errors),
    ]
    return Row(np.where(void, np.nan, missed | added), cells)


def _marked(picture: Array, marks: Mapping[tuple[float, ...], Array], dimmed: bool = True) -> Array:
    picture = np.repeat(0.6 * picture.mean(axis=0, keepdims=True), 3, axis=0) if dimmed else picture
    for colour, where in marks.items():
        picture[:, where] = np.array(colour)[:, None]
    return picture


def _classified(model: Classifier, collection: Collection, images: Array) -> Panels:
    places = collection.images[images].tolist()
    given = np.stack([_floats(collection[source].images, model, page) for source, page in places])
    truth = [collection.surveys[source].classes[page].item() for source, page in places]
    shares, levels, cells = model.probabilities(Pixels(given, model.channels.stains)), Levels.of(given), []
    for index in np.argsort(shares[np.arange(len(truth)), truth])[: ROWS * CLASSIFIED_COLUMNS]:
        guess, name = int(shares[index].argmax()), model.classes[truth[index]]
        caption = f"{model.classes[guess]}, {shares[index, guess]:.0%}" + f"\n(it is {name})" * (guess != truth[index])
        cells.append((caption, viewable(given[index], levels)))
    return [cells[start : start + CLASSIFIED_COLUMNS] for start in range(0, len(cells), CLASSIFIED_COLUMNS)]


def _floats(pixels: Pixels, model: Trained, page: int = 0) -> Array:
    return with_channels(to_present(pixels.pages[page], pixels.nodata), model.channels.number)


def _name(collection: Collection, source: int, page: int) -> str:
    file, shape = collection.sources[source], collection.surveys[source].shape
    path = file.path
    name = path.name if len(path.name) <= 28 else f"{path.name[:12]}...{path.name[-13:]}"
    return name + (f", page {file.page_in_file(page, shape[2:])}" if shape[0] > 1 else "")


def _evenly(items: Array, most: int) -> Array:
    return items[:: -(-len(items) // most)]

"""Scoring a model on whole images. Each function gives a record that can be printed as JSON."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, Error, FormatError, blaming
from ..data.channels import with_channels
from ..data.collection import Collection, Contents, Pixels, Source
from ..data.images import to_present
from ..data.levels import Levels
from ..system.progress import progress_bar
from . import scores, sources
from .applying import Trained
from .classify import Labelled
from .instances import read_objects
from .options import Options
from .reading import note_converted
from .restore import images_in, with_noise
from .segment import read_masked
from .trained import Classifier, Finder, Restorer, Segmenter

Record = dict[str, Any]

CLASSIFIED_AT_ONCE = 1024


def evaluate(
    model: Trained, images: Path, targets: Path | None, sigma: float | None, options: Options, failures: list[Error]
) -> Record:
    """A file that fails is left out, and its error goes to `failures`."""
    if options.ignore is not None and not isinstance(model, Segmenter):
        raise ArgumentError("--ignore is for models that segment. Leave it out.")
    if isinstance(model, Restorer):
        return _restoring(model, images, targets, sigma, options.axes, failures)
    if sigma is not None:
        raise ArgumentError("--sigma is for models that restore images. Leave it out.")
    if isinstance(model, Segmenter):
        if not targets:
            raise ArgumentError("this model segments, so it needs --targets MASKS.")
        if isinstance(model, Finder):
            return _finding(model, images, targets, options, failures)
        return _segmenting(model, images, targets, options, failures)
    assert isinstance(model, Classifier)
    if targets:
        raise ArgumentError("this model classifies, and takes the classes from the subfolders. Leave out --targets.")
    return _classifying(model, images, options.axes, failures)


def _restoring(
    model: Restorer, images: Path, targets: Path | None, sigma: float | None, axes: str | None, failures: list[Error]
) -> Record:
    if sigma is None and not targets:
        sigma = checks.optional(checks.positive)("the model's sigma", model.facts.get("sigma"))
        if sigma is None and model.facts.get("name") == "denoise":
            raise ArgumentError("give --targets CLEAN for noisy images, or --sigma S to add noise to clean ones.")
    collection = Collection(*images_in(images, targets, "test", axes, model.reader(axes)), failures=failures)
    _convert(model, collection, paired=bool(targets))
    parts = [each.target_levels for each in collection.surveys]
    if len({len(part.mean) for part in parts}) > 1:  # then no channel is the same in all
        parts = [Levels(*figures[:, None]) for part in parts for figures in np.transpose(dataclasses.astuple(part)[:4])]
    levels = Levels.joined(parts, len(parts[0].mean))
    full_range = levels.full_range
    if "sigma" in model.facts and model.range and levels.spans_about(model.range):
        full_range = model.range  # or a folder of dim images would get less noise than the model learned
    rows: list[tuple[Record, Record]] = []  # where, and its figures
    ones: list[float] = []  # a stored 1 of each clean file

    def score(source: Source, contents: Contents) -> None:
        noisy, truth = contents.images, contents.targets or contents.images
        ones.append(truth.one)
        name = os.path.relpath(source.path, images) if images.is_dir() else images.name
        for index, (stored, wanted) in enumerate(zip(noisy.pages, truth.pages, strict=True)):
            given, clean = to_present(stored, noisy.nodata), to_present(wanted, truth.nodata)
            shares = levels.shares if len(clean) == len(levels.shares) else np.ones(len(clean))
            if sigma is not None:
                given = with_noise(given, sigma, full_range * shares, seed=len(rows))
            restored = model.restore(Pixels(given[None], noisy.stains), given.dtype)
            count = truth.channels.colours
            given, restored, clean = (with_channels(each, count) for each in (given, restored, clean))
            clean[np.isnan(restored)] = np.nan
            if (shares != 1).any():
                given, restored, clean = ((each.T / shares[:count]).T for each in (given, restored, clean))
            row = {"psnr": scores.psnr(restored, clean, full_range), "ssim": scores.ssim(restored, clean, full_range)}
            if sigma is not None or targets:
                # Files of two types may agree as shares of their ranges, or in their counts.
                factors = {1.0, truth.one / noisy.one}
                row["input_psnr"] = max(scores.psnr(given * factor, clean, full_range) for factor in factors)
            several = source.pages or len(noisy.pages) > 1
            page = {"page": source.page_in_file(index, stored.shape[1:])} if several else {}
            rows.append(({"file": name} | page, row))

    _for_each_file(model, collection, score, failures)
    known = {key: [row[key] for _, row in rows if not np.isnan(row[key])] for key in rows[0][1]}
    means = {key: float(np.mean(figures or np.nan)) for key, figures in known.items()}
    each = [place | row for place, row in rows]
    ranges = {"range": full_range, "stored_range": full_range / ones[0] if len(set(ones)) == 1 else None}
    return {"images": len(rows), **means, "sigma": sigma, **ranges, "per_image": each}


def _convert(model: Trained, collection: Collection, paired: bool = False) -> Collection:
    if model.units:
        note_converted(collection.convert([model.units[0], model.units[-1 if paired else 0]]))
    return collection


def _segmenting(model: Segmenter, images: Path, masks: Path, options: Options, failures: list[Error]) -> Record:
    reader = model.reader(options.axes)
    coding = model.coding if options.ignore is None else dataclasses.replace(model.coding, ignore=options.ignore)
    pairs = reader.in_parts(sources.paired(images, masks))
    counts, dice = np.zeros((len(coding.names),) * 2, np.int64), []

    def score(source: Source, contents: Contents) -> None:
        nonlocal counts
        pixels, _, labels = contents
        assert labels is not None
        for truth, page in zip(labels, pixels.pages, strict=True):
            counts += (own := scores.confusion(truth, model.label(page, pixels.nodata), len(counts)))
            dice.append(scores.dice(own))

    collection = Collection(pairs, partial(read_masked, reader, coding), failures=failures)
    _for_each_file(model, _convert(model, collection), score, failures)
    if not counts.any():
        raise FormatError(f"no pixel of {masks} is labelled, so there is nothing to score.")
    return {
        "images": len(dice),
        "mean_iou": scores.mean_iou(counts),
        "accuracy": float(counts.trace() / counts.sum()),
        "iou": dict(zip(coding.names, scores.iou(counts).tolist(), strict=True)),
        "dice": dict(zip(coding.names, np.ma.masked_invalid(dice).mean(axis=0).filled(np.nan).tolist(), strict=True)),
    }


def _finding(model: Finder, images: Path, masks: Path, options: Options, failures: list[Error]) -> Record:
    reader, counts = model.reader(options.axes), []
    read = partial(read_objects, reader, model.coding.ignore if options.ignore is None else options.ignore)

    def score(source: Source, contents: Contents) -> None:
        pixels, _, labels = contents
        assert labels is not None
        for truth, page in zip(labels, pixels.pages, strict=True):
            counts.append(scores.matches(truth, model.objects(page, pixels.nodata)))

    collection = Collection(reader.in_parts(sources.paired(images, masks)), read, failures=failures)
    _for_each_file(model, _convert(model, collection), score, failures)
    total = np.sum(counts, axis=0)
    accuracy = dict(zip(map(str, scores.THRESHOLDS.tolist()), scores.object_accuracy(total), strict=True))
    return {"images": len(counts), "objects": int(total[0]), "found": int(total[1]), "accuracy": accuracy}


def _classifying(model: Classifier, folder: Path, axes: str | None, failures: list[Error]) -> Record:
    data = Labelled(folder, "test", axes, model.reader(axes))
    counts = np.zeros((len(model.classes),) * 2, np.int64)

    def score(source: Source, contents: Contents) -> None:
        pixels, _, labels = contents
        assert labels is not None
        for start in range(0, len(labels), CLASSIFIED_AT_ONCE):
            part = slice(start, start + CLASSIFIED_AT_ONCE)
            guesses = model.probabilities(pixels._replace(pages=pixels.pages[part])).argmax(axis=1)
            np.add.at(counts, (labels[part], guesses), 1)

    collection = Collection(*data.files(model.classes, model.size), failures=failures)
    _for_each_file(model, _convert(model, collection), score, failures)
    met = [
        (name, row[label] / row.sum())
        for label, (name, row) in enumerate(zip(model.classes, counts, strict=True))
        if row.any()
    ]
    return {
        "images": int(counts.sum()),
        "accuracy": float(counts.trace() / counts.sum()),
        "per_class": {name: float(share) for name, share in met},
    }


def _for_each_file(
    model: Trained, collection: Collection, score: Callable[[Source, Contents], None], failures: list[Error]
) -> None:
    before = len(failures)
    with progress_bar("evaluating", len(collection.sources)) as advance:
        for index, source in enumerate(collection.sources):
            try:
                with blaming(str(source.path)):
                    model.check(source.path, collection[index].images, source.voxel)
                    score(source, collection[index])
            except Error as error:
                failures.append(error.with_traceback(None))
            advance(source.path.name)
    if len(failures) - before == len(collection.sources):
        raise failures.pop()

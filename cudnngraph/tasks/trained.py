"""The kinds of saved model, and what each makes of a page."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import FormatError, UnsupportedError, blaming
from ..core.flags import Layout
from ..core.wording import show_dims
from ..data.channels import with_channels
from ..data.collection import Pixels
from ..data.images import from_float, parse_dtype, to_float, to_present
from ..data.masks import MaskCoding
from ..data.objects import decided, from_classes
from ..formats.model import ModelRecord
from ..graph.losses import CrossEntropy, Target
from ..interchange.arrays import Array
from ..modules import saved
from ..runtime.handle import Handle
from .applying import Trained
from .classify import resized


class Restorer(Trained):
    def __init__(self, model: ModelRecord, device: Handle | str) -> None:
        super().__init__(model, device)
        self.dtype = parse_dtype(self.facts["dtype"]) if "dtype" in self.facts else None  # if not the input's

    def restore(self, pixels: Pixels, dtype: np.dtype[Any], nodata: float | None = None, gain: float = 1) -> Array:
        """One page, restored in that type. Alpha passes through, and what is missing stays so."""
        (page,), count, scaled = pixels.pages, pixels.channels.colours, pixels.times(gain)
        result = page.copy() if page.dtype == dtype else from_float(to_float(page), dtype)
        for group in [slice(index, index + 1) for index in range(count)] if self._takes_each_channel else [slice(None)]:
            given, wanted = page[:count][group], result[:count][group]
            for place, piece in self._pieces(scaled.pages[0, group], scaled.nodata):
                values = from_float(with_channels(piece if self.dtype else piece / gain, len(wanted)), dtype)
                if nodata is not None and dtype.kind != "f":  # no result may pass for a missing one
                    values[values == nodata] = nodata + (1 if nodata < np.iinfo(dtype).max else -1)
                missing = np.isnan(to_present(given[place], pixels.nodata))
                mark = np.nan if dtype.kind == "f" else 0
                values[missing] = given[place][missing] if page.dtype == dtype else mark if nodata is None else nodata
                wanted[place] = values
        return result

    @property
    def _takes_each_channel(self) -> bool:
        return self.channels.number == 1


class Segmenter(Trained):
    def __init__(self, model: ModelRecord, device: Handle | str) -> None:
        super().__init__(model, device)
        indices = {"kind": "grey", "codes": list(range(self._width))}
        self.coding = MaskCoding.from_json(self.facts.get("masks") if self.facts else indices)
        _require_count(len(self.coding.names), self._width)

    def label(self, page: Array, nodata: float | None) -> Array:
        """(*space) of class indices. The number of classes stands for a pixel missing in every channel."""
        classes = len(self.coding.codes)
        labels = np.empty(page.shape[1:], np.min_scalar_type(classes))
        for place, piece in self._pieces(page, nodata, self._shares):
            labels[place] = np.where(_missing(page[place], nodata), classes, self._decided(piece))
        return labels

    def probabilities(self, page: Array, nodata: float | None) -> Array:
        """(classes, *space), with NaN for such a pixel."""
        shares = np.empty((self._width, *page.shape[1:]), np.float32)
        for place, piece in self._pieces(page, nodata, self._shares):
            shares[place] = np.where(_missing(page[place], nodata), np.nan, piece)
        return shares

    def _decided(self, shares: Array) -> Array:
        return np.asarray(shares.argmax(axis=0))


class Finder(Segmenter):
    def __init__(self, model: ModelRecord, device: Handle | str) -> None:
        super().__init__(model, device)
        self._least = checks.integer("its least object", self.facts.get("least_object"))

    def objects(self, page: Array, nodata: float | None) -> Array:
        """(*space) of numbers. They are given once all the tiles are done, so no object is cut."""
        return from_classes(self.label(page, nodata), self._least)

    def _decided(self, shares: Array) -> Array:
        return decided(shares)


class Classifier(Trained):
    def __init__(self, model: ModelRecord, device: Handle | str) -> None:
        super().__init__(model, device)
        names = self.facts.get("classes") if self.facts else list(map(str, range(self._width)))
        self.classes = checks.several(checks.text)("its classes", names)
        _require_count(len(self.classes), self._width)
        self._turns = ()

    def probabilities(self, pixels: Pixels) -> Array:
        """(pages, classes)."""
        pages, _, nodata, _ = resized(pixels, self.size)
        y = self._network.predict(np.stack([self._prepared(page, nodata)(page) for page in pages]))
        return self._shares(y.reshape(len(pages), -1).T).T


def open_trained(path: Path, device: str) -> Restorer | Segmenter | Classifier:
    return as_trained(saved.read(path), device, path)


def as_trained(model: ModelRecord, device: Handle | str, path: Path) -> Restorer | Segmenter | Classifier:
    """The output's shape, with the task or else the loss, tells the kind. So models from code or ONNX work too."""
    model = dataclasses.replace(model, graph=dataclasses.replace(model.graph, layout=Layout.NCHW))
    graph, x, loss = model.graph, model.input_dims[0], model.losses[0]
    y = graph.slots(model.input_dims)[graph.outputs[0]].dims
    if model.task:
        classifies = model.task.get("name") in ("segment", "instances", "classify")
    else:
        by_labels = loss is not None and loss.target_for(y[1]) is Target.LABELS
        classifies = by_labels or isinstance(loss, CrossEntropy) or (loss is None and y != x and y[1] > 1)
    with blaming(str(path)):
        if len(graph.inputs) == len(graph.outputs) == 1 and len(x) in (4, 5):
            if classifies and len(x) == 4 and set(y[2:]) <= {1}:
                return Classifier(model, device)
            if classifies and y[2:] == x[2:]:
                return (Finder if (model.task or {}).get("name") == "instances" else Segmenter)(model, device)
            if y == x:
                return Restorer(model, device)
        raise UnsupportedError(
            f"it maps {show_dims(x)} to {show_dims(y)}. This command takes a network with one image as its "
            "input, whose one output is an image like it, or a score for each class. "
            "For others, use cg.load or cg.load_onnx, and predict."
        )


def _missing(part: Array, nodata: float | None) -> Array:
    return np.asarray(np.isnan(to_present(part, nodata)).all(axis=0))


def _require_count(named: int, classes: int) -> None:
    if named != classes:
        raise FormatError(f"it names {named} classes, but its network has {classes}.")

"""The tasks from Python: `cg.train` and `cg.Run`."""

import copy
import dataclasses
import os
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, Error
from ..core.lazy import cached_property
from ..core.wording import show_names
from ..interchange.arrays import Array
from ..modules import Network, saved
from ..modules.storage import from_record
from ..runtime.handle import Handle
from . import evaluating
from .asking import Asked
from .in_memory import as_files, as_location, as_raster
from .options import Options, parse_axes
from .reading import Image
from .results import result_of
from .run_folder import SAMPLES_FILE
from .trained import Classifier, Segmenter, as_trained

SPELLINGS = {"from": "from_", "3d": "three_d"}  # of the options that are no Python names
DATA = (("images", "targets"), ("validation", "validation_targets"))


def train(task: str, images: Any, *, out: str | os.PathLike[str], **options: Any) -> "Run":
    """Train a model for a task as `cudnngraph train` does, and give the run.

    In Jupyter, the progress bar is drawn in the cell, and interrupting the kernel saves and stops the run.

    Args:
        task: "denoise", "segment", "instances", "autoencode" or "classify".
        images: A path, or a list of arrays as `Run.predict` takes them. Lists are written to the folder for temporary
            files while they are in use.
        out: The run folder.
        **options: The command's options, such as `minutes=1` or `self_supervised=True`. `--3d` is `three_d`, and
            `--from` is `from_`, which also takes a `Run`. Images and their targets are both paths or both lists. To
            classify arrays, `targets` has a class for each.
    """
    options = {SPELLINGS.get(name, name): value for name, value in options.items()}
    known = [field.name for field in dataclasses.fields(Asked) if field.name not in ("task", "images", "out")]
    if unknown := [name for name in options if name not in known]:
        raise ArgumentError(f'train has no option "{unknown[0]}". It has: {show_names(known, len(known))}.')
    options |= {"task": task, "images": images, "out": as_location("out", out)}
    start = options.get("from_")
    options["from_"] = start._folder if isinstance(start, Run) else checks.optional(as_location)("from_", start)
    axes = checks.optional(parse_axes)("axes", options.get("axes"))
    pairs = {names: (options.get(names[0]), options.get(names[1])) for names in DATA}
    with as_files(pairs, task == "classify", axes, None, options.get("three_d") is True) as paths:
        options |= paths
        asked = Asked(**options)
        asked.train()
    return Run(out, asked.device)


class Run:
    """A run is the model in a run folder, as it is now. A notebook shows it as its sheet of samples."""

    def __init__(self, folder: str | os.PathLike[str], handle: Handle | str = "auto") -> None:
        self._folder = as_location("folder", folder)
        self._record, self._handle = saved.read(self._folder), handle if isinstance(handle, Handle) else Handle(handle)
        self._model = as_trained(self._record, self._handle, self._folder)

    @cached_property
    def network(self) -> Network:
        """The model as `load` gives it. Changing it changes neither the folder nor what this run predicts."""
        return from_record(self._record, self._handle)

    def predict(
        self, array: Any, *, axes: str | None = None, probabilities: bool = False, augment: bool = False
    ) -> Any:
        """Give what `cudnngraph predict` would write for a file of these pixels.

        A classifier gives the name of the class, or a list of them for a stack.

        Args:
            array: Pixels of any type, as a file stores them: YX, or YXC for colour, with Z in front for a 3-D model.
            axes: Names any other order, such as "XYZ" for an array from nibabel.
            probabilities: A segmenter gives float32, with a last axis for the classes.
            augment: Takes the mean over the flips and turns of training.
        """
        model, axes = self._model, checks.optional(parse_axes)("axes", axes)
        if checks.boolean("probabilities", probabilities) and not isinstance(model, Segmenter):
            raise ArgumentError("probabilities is for models that segment. Leave it out.")
        if checks.boolean("augment", augment):
            model = copy.copy(model)  # for this call alone
            model.augment()
        image = Image([as_raster("the array", array, axes, model.axes, model.volumes)], model.volumes)
        gain = model.gain_for(image)
        if isinstance(model, Classifier):
            names = [model.classes[best] for best in model.probabilities(image.pixels().times(gain)).argmax(axis=1)]
            return names if set(image.raster.axes) - set("YXCS") else names[0]
        raster, pages = result_of(model, image, gain, probabilities)
        result: Array = raster.in_stored_order(pages)
        return np.moveaxis(result, raster.axes.index("C"), -1) if probabilities else result

    def evaluate(self, images: Any, targets: Any = None) -> dict[str, Any]:
        """Give the record of `cudnngraph evaluate --json` for paths or lists of arrays, with NaN for its `null`.

        A file that fails is an error.
        """
        model, failures = self._model, list[Error]()
        with as_files(
            {DATA[0]: (images, targets)}, isinstance(model, Classifier), None, model.axes, model.volumes
        ) as paths:
            given = as_location("images", paths["images"])
            record = evaluating.evaluate(model, given, paths["targets"], None, Options(), failures)
            if failures:
                raise failures[0]
        return record

    def __repr__(self) -> str:
        return f"Run({str(self._folder)!r}, on {self._handle.device})"

    def _repr_png_(self) -> bytes | None:
        sheet = self._folder / SAMPLES_FILE
        return sheet.read_bytes() if sheet.is_file() else None

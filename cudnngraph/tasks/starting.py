"""The network and settings of a run: made anew, or read back and checked against what is asked for now."""

import dataclasses
import warnings
from dataclasses import dataclass
from pathlib import Path

from ..builder import Builder
from ..core.errors import ArgumentError, FormatError, blaming
from ..core.flags import DataType
from ..data.image_files import TIFF, stored_format
from ..formats import checkpoint
from ..formats.checkpoint import MODEL_FILE
from ..formats.model import ModelRecord
from ..graph.optimizers import Adam
from ..modules import Network
from ..modules.storage import from_record
from ..runtime.handle import Handle, require_dtype, using
from ..training.ranks import Ranks
from . import sizing
from .adopting import adopted
from .budget import Budget
from .job import Job
from .options import Options, require_unchanged
from .run_folder import Settings

BETAS = (0.9, 0.99)
CLIP_NORM = 1.0
ADOPTED_RATE_SHARE = 0.25  # the full rate would undo what a model of --from knows


@dataclass(frozen=True)
class Request:
    """None stands for the default or, when resuming, for what the run had."""

    folder: Path
    device: str = "auto"
    budget: Budget | None = None
    batch: int | None = None
    seed: int | None = None
    resume: bool = False
    options: Options = Options()  # noqa: RUF009 (it is frozen)
    start: Path | None = None  # of a model to start from


def with_dtype(options: Options, handle: Handle) -> Options:
    """A model of --from may take its input unscaled, for which 16 bits can be too few."""
    with using(handle) as backend:
        if not options.earlier and options.dtype:
            require_dtype(backend, options.dtype)
        usual = options.start.graph.dtype.master if options.start else backend.quickest_dtype
    return dataclasses.replace(options, dtype=options.dtype or usual)


def fresh(job: Job, request: Request, handle: Handle, ranks: Ranks) -> tuple[Network, Settings]:
    budget, seed, dtype = request.budget or Budget(), request.seed or 0, _dtype_on(handle, job.options)
    with using(handle) as backend:
        recipe, size, *_ = sizing.chosen(job, budget, request.batch, seed, backend, ranks)
    # Timing picks faster algorithms, but not the same ones each time. A timed run cannot repeat anyway.
    b, batch = Builder(handle, seed=seed, dtype=dtype, deterministic=not budget.timed), recipe.batch
    network = job.network(b, (_share(batch, ranks), job.channels.number, *size), recipe)
    if job.options.start:
        network = adopted(sizing.retyped(job.options.start, dtype), job.name, network)
        recipe = dataclasses.replace(recipe, rate=ADOPTED_RATE_SHARE * recipe.rate)
    network.init_hidden_layers(Adam(recipe.rate, BETAS, l2=recipe.l2, decay_biases=False, clip_norm=CLIP_NORM))
    return network, Settings(budget, batch, recipe.rate, job.collection.checksum)


def checkpoint_in(folder: Path) -> ModelRecord:
    model = checkpoint.read(folder / MODEL_FILE, custom=None)
    if "run" not in (model.task or {}):
        raise FormatError(
            f"{folder / MODEL_FILE}: `cudnngraph train` did not write it, so it cannot be resumed. "
            "Choose another --out."
        )
    return model


def resumed(job: Job, request: Request, handle: Handle, ranks: Ranks) -> tuple[Network, Settings]:
    model = checkpoint_in(request.folder)  # again, since the folder was not ours while the images were read
    saved, facts = model.task or {}, job.facts()
    with blaming(str(request.folder / MODEL_FILE)):
        settings = Settings.from_json(saved["run"])
        require_unchanged("the task", saved.get("name"), job.name)
        require_unchanged("--batch", settings.batch, request.batch or settings.batch)
        require_unchanged("--seed", model.seed, model.seed if request.seed is None else request.seed)
        require_unchanged("--self-supervised", saved.get("self_supervised", False), facts.get("self_supervised", False))
        require_unchanged("--sigma", saved.get("sigma"), facts.get("sigma"))
        require_unchanged("the count of --validation files", saved.get("validation", 0), facts.get("validation", 0))
        _require_same_images(job, settings, saved.get("classes") == facts.get("classes"))
        network = from_record(sizing.retyped(job.trained_part(model), _dtype_on(handle, job.options)), handle)
    planned, *sample = model.input_dims[0]
    if planned != _share(settings.batch, ranks):
        network.resize((_share(settings.batch, ranks), *sample))
    return network, dataclasses.replace(settings, budget=request.budget or settings.budget)


def _require_same_images(job: Job, settings: Settings, same_classes: bool) -> None:
    files = job.collection
    if same_classes and settings.data == files.checksum:
        return
    # The first release took some TIFFs and palettes otherwise, so its checksum of those cannot be compared.
    tiffs = any(
        stored_format(path) is TIFF for source in files.sources for path in source[:2] if isinstance(path, Path)
    )
    other_channels = any(survey.channels.number != job.channels.number for survey in files.surveys)
    if not (same_classes and job.options.of_first_release and (tiffs or other_channels)):
        raise ArgumentError("it was trained on other images. Resume with the same ones, or use a new --out.")
    warnings.warn("the images have changed since the run began, or are read more exactly now.", stacklevel=1)


def _dtype_on(handle: Handle, options: Options) -> DataType:
    assert options.dtype
    with using(handle) as backend:
        if options.dtype in backend.dtypes:
            return options.dtype
    warnings.warn(
        f"the run began in {options.dtype}, which {handle.device} lacks. It goes on in float32.", stacklevel=1
    )
    return DataType.FLOAT32


def _share(batch: int, ranks: Ranks) -> int:
    return max(1, len(ranks.share(batch)))

"""From a saved model to the package."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import ArgumentError, blaming
from ...core.flags import DataType, Layout, Math
from ...formats import bioimage
from ...formats.bioimage import About, Package, Sizes, Tensor
from ...formats.model import ModelRecord
from ...graph.ops import Linear
from ...modules import saved
from ...system.files import as_path, require_writable
from ..trained import Classifier, as_trained
from . import example, notes, units
from .sizes import size_for_testing, sizes_of

TAGS = {
    "denoise": "denoising",
    "autoencode": "image-reconstruction",
    "segment": "semantic-segmentation",
    "instances": "instance-segmentation",
    "classify": "image-classification",
}


def export(
    source: Path, path: Path, about: About, device: str, pixels: str | None, image: Path | None, halo: int | None
) -> list[str]:
    """Gives what the user should know of the package. `pixels` is the type of the images, if `image` does not tell."""
    require_writable(as_path(path))
    model = _in_float32(saved.read(source))
    trained = as_trained(model, device, source)
    sizes = Sizes(trained.size) if isinstance(trained, Classifier) else sizes_of(model, halo)
    if halo is not None and not sizes.step:
        raise ArgumentError("this model takes images of one size, so it can have no halo. Leave out --halo.")
    if image:
        page, stored = example.from_file(image, trained, size_for_testing(sizes))
    else:
        stored = units.Stored(np.dtype(pixels)) if pixels else units.usual_storage(trained)
        page = example.made_up(model.graph, trained.channels.number, size_for_testing(sizes), stored)
    with blaming(str(source)):
        packed, result = units.for_stored_values(model, trained, stored), example.result_for(page, stored, trained)
    shape = packed.graph.slots([(1, *page.shape)])[packed.graph.outputs[0]].dims
    takes, gives = notes.takes(trained, stored), notes.gives(trained, stored)
    task, kind = TAGS.get(str(trained.facts.get("name"))), "an example" if image else "a made-up image"
    about = about._replace(description=about.description or f"Takes {takes}, and gives {gives}.")
    package = Package(
        about,
        packed,
        sizes,
        trained.facts.get("voxel"),
        Tensor(takes, notes.input_channels(trained.channels), page[None]),
        Tensor(gives, notes.output_channels(trained), result.reshape(shape)),
        tags=["cudnngraph", "onnx", f"{len(sizes.least)}d", *filter(None, [task])],
        readme=notes.readme(about.name, trained, stored, sizes, kind),
        cover=example.cover(page, result, trained, kind),
    )
    bioimage.write(path, package)
    return [f"It takes {takes}, and gives {gives}.", *notes.limits(trained, sizes)]


def _in_float32(model: ModelRecord) -> ModelRecord:
    """As ONNX runtimes compute it, so that the test output has no rounding of its own."""
    nodes = (
        replace(n, op=replace(n.op, math=Math.STRICT)) if isinstance(n.op, Linear) else n for n in model.graph.nodes
    )
    return replace(model, graph=replace(model.graph, nodes=tuple(nodes), dtype=DataType.FLOAT32, layout=Layout.NCHW))

"""What a package says of itself: its channels, and where it differs from `predict`."""

import operator
from collections.abc import Iterator, Sequence

from ...core.version import VERSION
from ...core.wording import show_dims
from ...data.channels import Channels
from ...data.objects import SURE_BACKGROUND, SURE_INSIDE
from ...formats.bioimage import Sizes
from ..applying import Trained
from ..trained import Classifier, Finder, Restorer, Segmenter
from .units import Stored, result_storage

COLOURS = {1: ["grey"], 3: ["red", "green", "blue"]}


def input_channels(channels: Channels) -> list[str]:
    if channels.stains or channels.colours not in COLOURS:
        return [f"channel{index}" for index in range(channels.number)]
    return [*COLOURS[channels.colours], "alpha"][: channels.number]


def output_channels(trained: Trained) -> Sequence[str]:
    if isinstance(trained, Classifier):
        return trained.classes
    if isinstance(trained, Finder):
        return ["background", "inside", "border"]
    if isinstance(trained, Segmenter):
        return [f"class_{name.removeprefix('#')}" for name in trained.coding.names]
    return input_channels(trained.channels)[: trained.channels.colours]


def takes(trained: Trained, stored: Stored) -> str:
    if trained.facts.get("levels") == "image":
        return "pixel values as they are stored, of any type"
    return f"{stored.dtype} pixel values as they are stored"


def gives(trained: Trained, stored: Stored) -> str:
    if isinstance(trained, Restorer):
        return f"the restored image, in {result_storage(trained, stored).dtype} values that are not rounded"
    return "the probability of each class"


def limits(trained: Trained, sizes: Sizes) -> Iterator[str]:
    """Where the package, or the program that runs it, does less than `predict`."""
    facts, size = trained.facts, show_dims(sizes.least)
    if isinstance(trained, Finder):
        yield (
            f"Objects are not numbered. `predict` grows each patch where inside is over {SURE_INSIDE} "
            f"through the pixels where background is at most {SURE_BACKGROUND}, and drops objects of under "
            f"{facts['least_object']} pixels."
        )
    if isinstance(trained, Classifier):
        yield f"Images are not resized. Stretch each to {size} pixels first, bilinearly and with antialiasing."
    elif not sizes.step:
        yield f"The network takes only {size} pixels, so tiles of a larger image will show seams."
    else:
        yield from _limits_of_tiles(sizes)
    if facts.get("levels") == "image" and sizes.step:
        yield "Each tile is scaled by its own levels, not the image's. Use large tiles, or train with --levels fixed."
    if facts.get("orientation") and (trained.volumes or facts.get("upright")):
        yield f"Volumes are not turned. Their x, y and z must run towards {facts['orientation']}, as in training."
    yield "Channels are not converted, and missing pixels (NaN or nodata) are not kept as such."


def _limits_of_tiles(sizes: Sizes) -> Iterator[str]:
    least, step, halo, reach = map(show_dims, sizes)
    yield f"Sizes are from {least}, in steps of {step}. A program must pad or crop an image of another size."
    if any(sizes.halo):
        yield (
            f"The halo is {halo}. Results differ near an image's edge if that is flat, "
            "if the program does not mirror it to fill the halo, or if a tile is under three halos wide."
        )
    if not sizes.reach:
        yield "The network sees the whole image, so tiles may show seams with any --halo."
    elif any(map(operator.lt, sizes.halo, sizes.reach)):
        yield f"The network reaches {reach} pixels, so tiles may show seams below --halo {max(sizes.reach)}."


def readme(name: str, trained: Trained, stored: Stored, sizes: Sizes, test_image: str) -> str:
    """Without any text of the user's but the name, whose characters are few."""
    return "\n".join(
        [
            f"# {name}\n",
            f"Exported by cudnngraph {VERSION}. It takes {takes(trained, stored)}, and does its own scaling.",
            f"It gives {gives(trained, stored)}.\n",
            "## Differences from `cudnngraph predict`\n",
            *(f"- {line}" for line in limits(trained, sizes)),
            "\n## Validation\n",
            f"The test input is {test_image}, and the test output is what cudnngraph's own engine made of it.",
            "They show whether a program runs the model rightly, and not whether the model suits your images.",
            "For that, compare its results on a few of them with ones that you trust.\n",
        ]
    )

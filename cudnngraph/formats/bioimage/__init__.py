"""A model as a bioimage.io package, through bioimageio.spec. No field holds an address, so nothing is fetched."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bioimageio.spec import ValidationContext, save_bioimageio_package_to_stream
from bioimageio.spec.model import v0_5
from pydantic import ValidationError

from ...core.checks import Dims
from ...core.errors import ArgumentError, UnsupportedError
from ...core.wording import show_value
from ...interchange.arrays import Array
from ...system.files import written_aside
from ..model import ModelRecord
from ..onnx import writer
from .mirrors import ignore_mirrors

WEIGHTS, COVER, README = "weights.onnx", "cover.png", "README.md"
INPUT, OUTPUT = "input", "output"
RULES = {  # of the fields that a user fills in
    "name": "the name must be 5 to 128 letters, digits, spaces or any of _+-()",
    "description": "the description must be text of at most 1,024 characters",
    "authors": "an author's name must be text without a slash",
    "cite": "a citation must be a DOI, which starts with 10.",
}


class About(NamedTuple):
    name: str
    description: str
    authors: Sequence[str]
    license: str | None
    dois: Sequence[str]


class Sizes(NamedTuple):
    """Along each spatial axis of the input. Without `step`, there is only the `least`."""

    least: Dims
    step: Dims = ()
    halo: Dims = ()
    reach: Dims = ()  # the halo with which tiles are exact, if there is one


class Tensor(NamedTuple):
    description: str
    channels: Sequence[str]
    test: Array  # (1, channels, *space)


@dataclass(frozen=True)
class Package:
    about: About
    model: ModelRecord  # which does all the scaling itself, so that no program's own steps need be trusted
    sizes: Sizes
    voxel: Sequence[float] | None
    input: Tensor
    output: Tensor
    tags: Sequence[str]
    readme: str
    cover: bytes


def write(path: Path, package: Package) -> None:
    with written_aside(path) as aside, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        writer.write(folder / WEIGHTS, package.model)
        if any(package.sizes.halo):
            ignore_mirrors(folder / WEIGHTS, package.model, package.sizes.halo)
        (folder / COVER).write_bytes(package.cover)
        (folder / README).write_text(package.readme, "utf-8")
        for role, tensor in ((INPUT, package.input), (OUTPUT, package.output)):
            np.save(folder / f"test_{role}.npy", np.ascontiguousarray(tensor.test, np.float32))
        context = ValidationContext(root=folder, perform_io_checks=True, log_warnings=False, disable_cache=True)
        with context, aside.open("wb") as file:
            save_bioimageio_package_to_stream(_validated(_fields(package)), output_stream=file)


def _validated(fields: Mapping[str, Any]) -> v0_5.ModelDescr:
    try:
        return v0_5.ModelDescr.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        if rule := RULES.get(str(first["loc"][0]) if first["loc"] else ""):
            raise ArgumentError(f"{rule}, not {show_value(first['input'])}.") from error
        raise UnsupportedError(f"bioimageio.spec does not take this model: {first['msg']}") from error


def _fields(package: Package) -> dict[str, Any]:
    about = package.about
    given = {
        "authors": [{"name": name} for name in about.authors],
        "license": about.license and _spdx(about.license),
        "cite": [{"text": doi, "doi": doi} for doi in about.dois],
    }
    inputs, outputs = _space_axes(package)
    return {field: value for field, value in given.items() if value} | {
        "type": "model",
        "format_version": v0_5.ModelDescr.implemented_format_version,
        "name": about.name,
        "description": about.description,
        "tags": list(package.tags),
        "documentation": {"source": README},
        "covers": [{"source": COVER}],
        "inputs": [_tensor(INPUT, package.input, inputs)],
        "outputs": [_tensor(OUTPUT, package.output, outputs)],
        "weights": {"onnx": {"source": WEIGHTS, "opset_version": writer.OPSET}},
    }


def _spdx(license: str) -> str:
    """Any other text would be taken for a file to pack, or an address to fetch."""
    for kind in (v0_5.LicenseId, v0_5.DeprecatedLicenseId):
        with suppress(ValueError):
            return str(kind(license))
    raise ArgumentError(f"the licence must be an SPDX identifier, such as CC-BY-4.0, not {show_value(license)}.")


def _tensor(role: str, tensor: Tensor, space: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "id": role,
        "description": tensor.description,
        "axes": [{"type": "batch"}, {"type": "channel", "id": "channel", "channel_names": [*tensor.channels]}, *space],
        "data": {"type": "float32"},
        "test_tensor": {"source": f"test_{role}.npy"},
    }


def _space_axes(package: Package) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Those of the input and of the output. A classifier's output has none, or has single pixels."""
    (least, steps, halos, _), inputs, outputs = package.sizes, [], []
    for index, name in enumerate("zyx"[-len(least) :]):
        axis: dict[str, Any] = {"type": "space", "id": name}
        halo = halos[index] if halos else 0
        if package.voxel:
            axis["scale"] = _exact_scale(package.voxel[index], halo)
        if steps:
            inputs.append(axis | {"size": {"min": least[index], "step": steps[index]}})
            outputs.append(axis | {"size": {"tensor_id": INPUT, "axis_id": name}} | ({"halo": halo} if halo else {}))
        else:
            inputs.append(axis | {"size": least[index]})
            outputs += [axis | {"size": size} for size in package.output.test.shape[2 + index :][:1]]
    return inputs, outputs


def _exact_scale(size: float, halo: int) -> float:
    """Readers round down `side * scale / scale` and `halo / scale * scale`, so neither may lose its last bit."""
    scale = np.float32(size)
    while int(halo / float(scale) * float(scale)) != halo:
        scale = np.nextafter(scale, np.float32(0))
    return float(scale)

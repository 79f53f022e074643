"""What a TIFF says beside its pixels, as ImageJ, OME, microscopes and GDAL say it; and writing one that does so."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import FormatError
from ..interchange.arrays import Array
from ..system.files import written_aside
from . import lengths, ome
from .raster import ROLES, Raster, import_codec

WHITE_IS_ZERO, GREY, RGB, PALETTE = range(4)  # photometric interpretations
PIXEL_SCALE, TIE_POINTS, MATRIX, GDAL_METADATA, GDAL_NODATA = 33550, 33922, 34264, 42112, 42113
GEO_TAGS = (PIXEL_SCALE, TIE_POINTS, MATRIX, 34735, 34736, 34737, 50844)  # and keys, and rational polynomials
IMAGEJ_AXES = "TZCYXS"
IMAGEJ_BINARY = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")
IMAGEJ_OF_CHANNELS = re.compile(r"Labels|Ranges|LUTs|mode|min|max|cf|c\d|vunit")  # a mask has no use for these
BIG_TIFF_BYTES = 2**32 - 2**26


def with_metadata(raster: Raster, tiff: Any, parts: list[Any]) -> Raster:
    """In `details`, "channels" has all that holds only for a result with the same channels and units."""
    page, kind = parts[0].keyframe, getattr(parts[0], "kind", "plain")
    tags, scale, unit = page.tags, {}, ""
    metadata: dict[str, Any] = {}
    channels: dict[str, Any] = {"page": (page.photometric, page.extrasamples, page.colormap)}
    place = [tags[code] for code in GEO_TAGS if code in tags]
    details: dict[str, Any] = {"tags": [(tag.code, tag.dtype, tag.count, _encoded(tag.value)) for tag in place]}
    resolution = [tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    if all(map(all, resolution)):
        details |= {"resolution": {"resolution": resolution, "resolutionunit": page.resolutionunit}}
    if kind == "imagej":
        metadata = {key: value for key, value in tiff.imagej_metadata.items() if not IMAGEJ_OF_CHANNELS.fullmatch(key)}
        channels["metadata"] = {key: value for key, value in tiff.imagej_metadata.items() if key not in metadata}
        if "unit" in metadata and "resolution" in details:
            scale = {axis: over / pixels for axis, (pixels, over) in zip("XY", resolution, strict=True)}
            unit = str(metadata["unit"])
            units = {axis: str(metadata.get(f"{axis.lower()}unit", unit)) for axis in "XYZ"}
            scale = lengths.in_unit(unit, scale | {"Z": float(metadata.get("spacing", 1))}, units)
    elif kind == "ome":
        images = list(zip(tiff.series, ome.described(tiff.ome_metadata), strict=False))
        alike = len({(part.axes, part.shape) for part in parts}) == 1
        details["series"] = [
            image._replace(sizes=() if alike else tuple(zip(part.axes, part.shape[: -page.ndim], strict=False)))
            for part, image in images
            if any(part is each for each in parts)
        ]
        metadata, channels["named"] = details["series"][0].metadata, True
        scale = {axis: float(metadata[f"PhysicalSize{axis}"]) for axis in "XYZ" if f"PhysicalSize{axis}" in metadata}
        units = {axis: metadata.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"}
        scale, unit = lengths.in_unit(units["X"], scale, units), units["X"] if scale else ""
    elif kind == "lsm":
        facts = tiff.lsm_metadata
        scale, unit = {axis: 1e6 * facts[f"VoxelSize{axis}"] for axis in "XYZ"}, "um"
        metadata = {"finterval": facts["TimeIntervall"]} if facts.get("TimeIntervall") else {}
        names = (facts.get("ChannelColors") or {}).get("ColorNames", [])
        channels["metadata"] = {"mode": "composite", "Labels": names * raster.dims[0]}
    elif kind == "stk" and (facts := tiff.stk_metadata).get("SpatialCalibration"):
        fields = {"X": "XCalibration", "Y": "YCalibration", "Z": "ZDistance"}
        scale = {axis: abs(np.ravel(facts.get(key, 0))[0]) for axis, key in fields.items()}
        unit = facts.get("CalibrationUnits", "")
    elif kind == "shaped":
        metadata = {key: value for key, value in tiff.shaped_metadata[0].items() if key not in ("shape", "truncated")}
    if PIXEL_SCALE in tags:
        scale = dict(zip("XY", tags.valueof(PIXEL_SCALE), strict=False))
    scale = {axis: float(size) for axis, size in scale.items() if axis in raster.axes and size > 0}
    if kind in ("lsm", "stk") and {"X", "Y"} <= scale.keys():  # only their makers write these, so a result is ImageJ's
        details["resolution"] = {"resolution": (1 / scale["X"], 1 / scale["Y"]), "resolutionunit": 1}
        metadata |= {"unit": unit} | ({"spacing": scale["Z"]} if "Z" in scale else {})
    if GDAL_METADATA in tags:
        channels["gdal"] = re.sub(r'\s*<Item name="STATISTICS_.*?</Item>', "", tags.valueof(GDAL_METADATA))
    with suppress(KeyError, ValueError, OverflowError):  # there is none, or no pixel can have it
        nodata = float(tags[GDAL_NODATA].value)
        if raster.dtype.kind == "f" or raster.dtype.type(int(nodata)) == nodata:
            raster = replace(raster, nodata=nodata)
    form = {"lsm": "imagej", "stk": "imagej"}.get(kind, kind if kind in ("imagej", "ome", "plain") else "shaped")
    more = {"metadata": metadata, "channels": channels}
    return replace(raster, form=form, details=details | more, scale=scale, unit=unit, maker=page.software)


def write(path: Path, raster: Raster, pages: Iterable[Array]) -> None:
    """Uncompressed. tifffile lays out an empty file, into which the pages go as they come."""
    tifffile, raster = import_codec("tifffile", path), _in_writable_order(raster)
    form, of_channels = raster.form, raster.details.get("channels", {})
    metadata = {**raster.details.get("metadata", {}), **of_channels.get("metadata", {})}
    options = {**raster.details.get("resolution", {}), **_sample_options(raster), "software": raster.maker or None}
    tags = [(*tag, True) for tag in raster.details.get("tags", ())]
    tags += [(GDAL_METADATA, "s", 0, of_channels["gdal"].encode(), True)] if "gdal" in of_channels else []
    tags += [(GDAL_NODATA, "s", 0, f"{raster.nodata:.17g}", True)] if raster.nodata is not None else []
    series = raster.details.get("series", [ome.Series({}, {})])
    axes, shape = raster.axes[len(series) > 1 :], raster.shape[len(series) > 1 :]
    big = math.prod(raster.shape) * raster.dtype.itemsize + 512 * raster.dims[0] > BIG_TIFF_BYTES
    if form == "imagej":
        # An axis with no name goes back to the one that the file gave it.
        spare = "C" if "channels" in metadata and "C" not in axes else "Z"
        tags += tifffile.imagej_metadata_tag({key: metadata.pop(key) for key in IMAGEJ_BINARY if key in metadata}, "<")
        metadata = {key: value for key, value in metadata.items() if key not in ("order", "hyperstack")}
        text = tifffile.imagej_description(shape, re.sub("[^TZCYXS]", spare, axes), **metadata)
        options["description"] = text.encode("latin-1", "backslashreplace")

    def lay_out(image: ome.Series) -> tuple[int, int]:
        own, (letters, sizes) = metadata, zip(*image.sizes, *zip(axes, shape, strict=True), strict=True)
        if "series" in raster.details:
            own = image.metadata | ({"Channel": image.channels} if "named" in of_channels else {})
        if form == "ome" or "axes" in metadata or not raster.assumed:
            own = own | {"axes": "".join(letters)}
        layout = {"shape": sizes, "dtype": raster.dtype, "extratags": tags, "returnoffset": True}
        try:
            start, _ = tiff.write(**layout, **options, metadata=own if form in ("ome", "shaped") else None)
        except (ValueError, tifffile.OmeXmlError) as error:
            raise FormatError(f"cannot write {path} in its input's form: {error}. Give a plain TIFF.") from error
        return start, math.prod(sizes) * raster.dtype.itemsize

    with written_aside(path) as aside:
        with tifffile.TiffWriter(aside, bigtiff=big, byteorder="<", ome=form == "ome") as tiff:
            if raster.dtype == bool:  # it cannot lay out packed bits
                for page in pages:
                    tiff.write(page[0], extratags=tags, metadata=None, **options)
                return
            parts = list(map(lay_out, series))
        with aside.open("r+b") as file:
            raster.store(file, parts, raster.dtype.newbyteorder("<"), pages)


def as_ome(raster: Raster) -> Raster:
    """In OME's form, with the size of a pixel and nothing else of what its file said."""
    scale = {f"PhysicalSize{axis}": size for axis, size in raster.scale.items() if raster.unit}
    unit = "µm" if (symbol := lengths.symbol(raster.unit)) == "um" else symbol
    return replace(raster, form="ome", details={"metadata": scale | {f"{key}Unit": unit for key in scale}})


def _in_writable_order(raster: Raster) -> Raster:
    """ImageJ knows one order of axes and no others, and all forms want the samples of a pixel next to its plane."""
    sizes = list(zip(raster.axes, raster.shape, strict=True))
    if raster.form == "imagej":
        if sum(axis not in IMAGEJ_AXES for axis in raster.axes) > ("Z" not in raster.axes):
            pages = ("I", raster.dims[0])
            sizes = [pages, *(pair for pair in sizes if pair[0] in ROLES)]
        sizes = [("C" if axis == "S" and raster.stains else axis, size) for axis, size in sizes]
        sizes.sort(key=lambda pair: ROLES.get(pair[0], 0) + 3 * (pair[0] == "S"))
        if (at := raster.axes.find)("T") > at("Z") >= 0:  # the pages come in that order, which only OME can say
            raster = as_ome(raster)
    elif raster.form == "ome" and not re.search("S?YXS?$", raster.axes):
        sizes.sort(key=lambda pair: ROLES.get(pair[0], 0))
    return replace(raster, axes="".join(axis for axis, _ in sizes), shape=tuple(size for _, size in sizes))


def _sample_options(raster: Raster) -> dict[str, Any]:
    """How the channels are stored and shown: as in the input, if they are the input's."""
    together = re.search("YX[CS]$|SYX$", raster.axes)
    samples = raster.shape[-1 if together[0][0] == "Y" else -3] if together else 1
    options: dict[str, Any] = {"photometric": RGB if samples in (3, 4) and not raster.stains else GREY}
    photometric, extras, colormap = raster.details.get("channels", {}).get("page", (None, None, None))
    inverted = raster.form == "imagej" or raster.details.get("tags") or raster.nodata is not None  # read as stored
    if raster.palette is not None:
        colormap = np.zeros((3, 256), np.uint16)
        colormap[:, : len(raster.palette)] = raster.palette[:, :3].T * np.uint16(257)
    if samples == 1 and raster.dtype == np.uint8 and colormap is not None and colormap.shape == (3, 256):
        return {"photometric": PALETTE, "colormap": colormap}
    if (photometric == RGB and samples >= 3) or (photometric == WHITE_IS_ZERO and inverted):
        options["photometric"] = photometric
    elif photometric == GREY and raster.dims[1] == samples:
        options["photometric"] = GREY
    if together and samples > 1:
        options["planarconfig"] = "contig" if together[0][0] == "Y" else "separate"
        if count := samples - (3 if options["photometric"] == RGB else 1):
            options["extrasamples"] = ["unspecified"] * count if raster.stains else extras or ["unassalpha"]
    return options


def _encoded(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else value

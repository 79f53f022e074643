"""Units of length, as image files spell them."""

import re
from collections.abc import Mapping

SPELLINGS = {"um": r"[uµμ]m|\\u00B5m|microns?", "Å": r"\\u00C5|\u212b", "m": "meter", "in": "inch"}
MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "um": 1.0, "mm": 1e3, "cm": 1e4, "in": 25400.0, "m": 1e6}


def symbol(unit: str) -> str:
    """A unit that is not known stays as it is."""
    return next((known for known, spellings in SPELLINGS.items() if re.fullmatch(spellings, unit)), unit)


def in_unit(unit: str, sizes: Mapping[str, float], units: Mapping[str, str]) -> dict[str, float]:
    """Sizes by axis, from each one's own unit. Those that cannot be converted, such as a time, are left out."""
    factors = {axis: _factor(symbol(units[axis]), symbol(unit)) for axis in sizes}
    return {axis: sizes[axis] * factor for axis, factor in factors.items() if factor}


def comparable(size: float, unit: str) -> float:
    """In mm if its unit is no shorter, and else in microns: what a scan or a micrograph means if it names no unit."""
    own = symbol(unit)
    return size * (_factor(own, "mm" if MICRONS.get(own, 0) >= MICRONS["mm"] else "um") or 1)


def _factor(own: str, wanted: str) -> float | None:
    if own == wanted:
        return 1.0
    return MICRONS[own] / MICRONS[wanted] if MICRONS.keys() >= {own, wanted} else None

"""The networks of the GPU tables."""

from functools import cache

import cudnngraph as cg
from cudnngraph.formats.model import ModelRecord
from cudnngraph.modules.storage import from_record
from cudnngraph.tasks.sizing import retyped

from .rows import TRAINING
from .workloads import WORKLOADS
from .zoo import MODELS

PUBLISHED = ("monai_unet_3d", "monai_basic_unet_2d", "monai_segresnet_3d")  # they need only MONAI, and have no dropout
NAMES = (*WORKLOADS, "unet", "unet-3d", *PUBLISHED)
DTYPES = ("float32", "bfloat16")


def build(name: str, handle: cg.Handle, dtype: str = "float32") -> cg.Network:
    if name not in PUBLISHED:
        return TRAINING[name](cg.Builder(handle, seed=0, dtype=dtype))
    return from_record(retyped(_converted(name), cg.DataType(dtype)), handle)


@cache
def _converted(name: str) -> ModelRecord:
    import torch

    examples = tuple(map(torch.from_numpy, MODELS[name].inputs()))
    return cg.from_torch(MODELS[name].build(), examples, "cpu", loss="mse")._to_record()

"""Published encoder/decoders, from their own packages and at their usual widths."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

GREY, COLOUR, VOLUME = (4, 1, 128, 128), (4, 3, 128, 128), (2, 1, 48, 48, 48)


@dataclass(frozen=True)
class Model:
    path: str  # of its class
    dims: tuple[int, ...]
    options: dict[str, Any]
    note: str = ""  # how it falls short of the usual model, which would take many seconds a step
    call: Callable[..., Any] = lambda model, *inputs: model(*inputs)
    timed: bool = False  # it also takes a time step for each sample

    def factory(self) -> Any:
        package, _, name = self.path.rpartition(".")
        return getattr(import_module(package), name)

    def build(self) -> Any:
        """A module from tensors to one tensor, with the same weights every time."""
        import torch

        class Called(torch.nn.Module):
            def forward(module, x: Any, time: Any = None) -> Any:
                return self.call(module.model, x) if time is None else self.call(module.model, x, time)

        factory, module = self.factory(), Called()
        torch.manual_seed(0)
        module.model = factory(**self.options)
        return module

    def inputs(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [random.random(self.dims, np.float32), 1000 * random.random(self.dims[0], np.float32)][: 1 + self.timed]

    def batch(self, target_dims: tuple[int, ...]) -> tuple[list[np.ndarray], np.ndarray]:
        return self.inputs(), np.random.default_rng(1).random(target_dims, np.float32)


def _monai(name: str, dims: tuple[int, ...], **options: Any) -> Model:
    sizes = {"spatial_dims": len(dims) - 2, "in_channels": 1, "out_channels": 2}
    return Model(f"monai.networks.nets.{name}", dims, sizes | options)


def _smp(name: str, encoder: str) -> Model:
    options = {"encoder_name": encoder, "encoder_weights": None, "classes": 2}
    return Model(f"segmentation_models_pytorch.{name}", COLOUR, options)


def _spandrel(name: str, dims: tuple[int, ...], note: str = "", **options: Any) -> Model:
    return Model(f"spandrel.architectures.{name}.{name}", dims, options, note)


MODELS = {
    "monai_unet_3d": _monai("UNet", VOLUME, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2),
    "monai_basic_unet_2d": _monai("BasicUNet", GREY),
    "monai_segresnet_3d": _monai("SegResNet", VOLUME),
    "monai_vnet_2d": _monai("VNet", GREY, dropout_dim=2),
    "smp_unet_resnet18": _smp("Unet", "resnet18"),
    "smp_unet_efficientnet_b0": _smp("Unet", "efficientnet-b0"),
    "smp_fpn_resnet18": _smp("FPN", "resnet18"),
    "smp_deeplabv3plus_mobilenet_v2": _smp("DeepLabV3Plus", "mobilenet_v2"),
    "torchvision_lraspp": Model(
        "torchvision.models.segmentation.lraspp_mobilenet_v3_large",
        COLOUR,
        {"weights_backbone": None},
        call=lambda model, x: model(x)["out"],
    ),
    "spandrel_dncnn": _spandrel("DnCNN", GREY),
    "spandrel_nafnet": _spandrel(
        "NAFNet", COLOUR, "9 blocks of 36", width=32, enc_blk_nums=[1] * 4, middle_blk_num=1, dec_blk_nums=[1] * 4
    ),
    "spandrel_esrgan": _spandrel("ESRGAN", COLOUR, "1 block of 23, scale 2", num_blocks=1, scale=2),
    "spandrel_span": _spandrel("SPAN", COLOUR, num_in_ch=3, num_out_ch=3),
    "spandrel_rcan": _spandrel("RCAN", COLOUR, "4 blocks of 200, scale 2", scale=2, n_resgroups=2, n_resblocks=2),
    "diffusers_autoencoder_tiny": Model(
        "diffusers.AutoencoderTiny", COLOUR, {}, call=lambda model, x: model.decode(model.encode(x).latents).sample
    ),
    "monai_autoencoder_kl": Model(
        "monai.networks.nets.AutoencoderKL", GREY, {"spatial_dims": 2}, call=lambda model, x: model.reconstruct(x)
    ),
    "diffusers_unet_2d": Model(  # that of the package's tutorial on training
        "diffusers.UNet2DModel",
        COLOUR,
        {
            "block_out_channels": (128, 128, 256, 256, 512, 512),
            "down_block_types": (*["DownBlock2D"] * 4, "AttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "AttnUpBlock2D", *["UpBlock2D"] * 4),
            "layers_per_block": 1,
        },
        "1 layer of 2 in each block",
        lambda model, x, time: model(x, time).sample,
        timed=True,
    ),
    "demucs_1d": Model(
        "demucs.demucs.Demucs",
        (4, 1, 128 * 128),
        {"sources": ["voice"], "audio_channels": 1, "depth": 4, "resample": False, "normalize": False},
        "4 levels of 6, so no LSTM",
        lambda model, x: model(x)[:, 0],
    ),
}

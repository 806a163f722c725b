"""The precision of matrix products."""

from dataclasses import dataclass
from typing import Literal

import torch

from uer.settings import option

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class PrecisionOptions:
    """Precision"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "of matrix products; auto is bf16 where the hardware has it"
    )

    def resolve(self, device_type: str) -> str:
        return fastest_precision(device_type) if self.precision == "auto" else self.precision


def fastest_precision(device_type: str) -> str:
    if device_type == "cuda":
        return "bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    enabled = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if enabled else None, enabled)


def compute_dtype(like: torch.Tensor) -> torch.dtype:
    """The precision in which this tensor would be multiplied: autocast's, or else its own."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype


def residual_dtype(like: torch.Tensor) -> torch.dtype:
    """The precision of the states between layers. Their sum can outgrow fp16, but not bf16."""
    dtype = compute_dtype(like)
    return torch.float32 if dtype == torch.float16 else dtype

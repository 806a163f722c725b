"""How the arithmetic is done: precision, compilation, recomputation and memory."""

from dataclasses import dataclass
from typing import Literal

from uer.kernels.precision import fastest_precision
from uer.settings import option

# Compiling takes about a minute, which only a GPU run of this much work or time wins back.
FLOPS_WORTH_COMPILING, MINUTES_WORTH_COMPILING = 5e16, 5


@dataclass
class PrecisionOptions:
    """Precision"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "of matrix products; auto is bf16 where the hardware has it"
    )

    def resolve(self, device_type: str) -> str:
        return fastest_precision(device_type) if self.precision == "auto" else self.precision


@dataclass
class ComputeOptions(PrecisionOptions):
    """Speed and memory"""

    compile: Literal["auto", "on", "off"] = option(
        "auto", "auto compiles layers for long runs on a GPU"
    )
    activation_checkpointing: bool = option(False, "recompute layers in the backward pass")
    sharding: Literal["none", "optimizer"] = option(
        "none", "optimizer divides its state among the processes"
    )

    def compiles(self, device_type: str, flops: float, minutes: float) -> bool:
        is_long = flops >= FLOPS_WORTH_COMPILING or minutes >= MINUTES_WORTH_COMPILING
        pays = is_long and device_type == "cuda"
        return self.compile == "on" or (self.compile == "auto" and pays)

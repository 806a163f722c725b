"""How the arithmetic is done: precision, compilation, recomputation and memory."""

import contextlib
import ctypes
import functools
import importlib.util
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.utils.checkpoint

from uer.config import option
from uer.nn.basics import Layer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Compiling takes about a minute, which only a GPU run of this much work or time wins back.
FLOPS_WORTH_COMPILING, MINUTES_WORTH_COMPILING = 5e16, 5
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass
class PrecisionOptions:
    """Precision"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "of matrix products; auto is bf16 where the hardware has it"
    )

    def resolve(self, device_type: str) -> str:
        if self.precision != "auto":
            return self.precision
        if device_type == "cuda":
            return "bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16"
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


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


def compiler_fault(device: torch.device) -> str | None:
    """Why compiling fails here, if it does. Only a trial shows a missing header or library."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:
        return str(error).strip().splitlines()[0]
    return None


def autocast(device: torch.device, precision: str) -> torch.autocast:
    enabled = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if enabled else None, enabled)


def accelerate(network: torch.nn.Module, compile: bool, recompute: bool) -> None:
    """Layer by layer, so that compiling takes as long for a deep model as for a shallow one."""
    if compile:
        # Or sizes that happen to be equal in the first batch are compiled as one and the same.
        importlib.import_module("torch.fx.experimental._config").use_duck_shape = False  # type: ignore[attr-defined]
        # Rates and scales never change, though shapes do.
        importlib.import_module("torch._dynamo").config.specialize_float = True
    for layer in network.modules():
        if isinstance(layer, Layer) and (compile or recompute):
            fast = layer.forward
            if compile and layer.compilable:
                fast = torch.compile(fast, dynamic=True)
            if recompute:
                fast = functools.partial(
                    torch.utils.checkpoint.checkpoint, fast, use_reentrant=False
                )
            layer.forward = _while_training(layer, fast, layer.forward)


def _while_training(
    layer: Layer, fast: Callable[..., Any], plain: Callable[..., Any]
) -> Callable[..., Any]:
    return lambda *args: (fast if layer.training and torch.is_grad_enabled() else plain)(*args)


@contextlib.contextmanager
def keeping_freed_memory(hand_back: bool = True) -> Iterator[None]:
    """glibc would hand each step's large tensors back to the kernel, and fault them in again.

    Without `hand_back`, up to 256 MB stay at the end, for the next call.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_TRIM_THRESHOLD, 2**28)
        if hand_back:
            libc.malloc_trim(0)

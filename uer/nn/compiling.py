"""Compiles a network's layers, or has them recomputed in the backward pass."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from uer.nn.basics import Layer


def compiler_fault(device: torch.device) -> str | None:
    """Why compiling fails here, if it does. Only a trial shows a missing header or library."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:
        return str(error).strip().splitlines()[0]
    return None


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

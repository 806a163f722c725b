"""Compiles a network's layers, or has them recomputed in the backward pass."""

import functools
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
    for layer in network.modules():
        if isinstance(layer, Layer) and (compile or recompute):
            fast = layer.forward
            if compile and layer.compilable:
                fast = _compiled(fast)
            if recompute:
                fast = functools.partial(
                    torch.utils.checkpoint.checkpoint, fast, use_reentrant=False
                )
            layer.forward = _while_training(layer, fast, layer.forward)


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Any call may compile, so the compiler's settings are changed around each, and restored."""
    # Imported late, since that takes a second.
    from torch._dynamo import config as dynamo_config
    from torch.fx.experimental import _config as shape_config

    compiled = torch.compile(forward, dynamic=True)

    def call(*args: Any) -> Any:
        with (
            # Sizes that happen to be equal in the first batch must not be taken for one size.
            shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
            # Dropout rates and scales are constants, though shapes are not.
            dynamo_config.patch(specialize_float=True),
            # Gradients already overlap between layers, so DDP need not split each layer's graph.
            dynamo_config.patch(optimize_ddp=False),
        ):
            return compiled(*args)

    return call


def _while_training(
    layer: Layer, fast: Callable[..., Any], plain: Callable[..., Any]
) -> Callable[..., Any]:
    return lambda *args: (fast if layer.training and torch.is_grad_enabled() else plain)(*args)

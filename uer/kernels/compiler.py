"""torch's compiler, with the settings that a training step needs, and a cache that lasts."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
# Each shape of each model in a process counts, and beyond the limit torch would run eagerly.
MOST_VARIANTS = 256


def compiled(
    function: Callable[..., Any], dynamic: bool = False, graphs: bool = False
) -> Callable[..., Any]:
    """For any shape if `dynamic`, else anew for each. With `graphs`, CUDA graphs replay it.

    Any call may compile, so the compiler's settings are changed around each, and restored.
    """
    # Imported late, since that takes a second.
    from torch._dynamo import config as dynamo_config
    from torch._functorch import config as autograd_config
    from torch.fx.experimental import _config as shape_config

    fast = torch.compile(function, dynamic=dynamic, mode="reduce-overhead" if graphs else None)

    def call(*args: Any) -> Any:
        with (
            # Sizes that happen to be equal in the first batch must not be taken for one size.
            shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
            # Dropout rates and scales are constants, and DDP must not cut the graph into pieces.
            dynamo_config.patch(
                specialize_float=True, optimize_ddp=False, recompile_limit=MOST_VARIANTS
            ),
            # Or recomputed attention would draw from copies of the generator, and miss reseeding.
            autograd_config.patch(graphsafe_rng_functionalization=False),
        ):
            return fast(*args)

    return call


def forget(function: Callable[..., Any]) -> None:
    """After a graph break that it cannot resume from, torch would never trace this again."""
    torch._dynamo.reset_code(function.__code__)


def mark_lasting(tensors: Iterable[Tensor]) -> None:
    """A CUDA graph then uses these where they lie, and does not copy them for each replay."""
    for tensor in tensors:
        torch._dynamo.mark_static_address(tensor, guard=False)


@contextlib.contextmanager
def lasting_cache(machine: int) -> Iterator[None]:
    """Moves the compiler's cache from the temporary folder, which a cluster clears after each job.

    Machines may share a home folder, where their writes would collide, so each has its own.
    """
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    before = cache_dir()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(home, "uer", "compiled", str(machine))
    if before == default_cache_dir():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            os.environ[CACHE_VARIABLE] = str(folder)
    try:
        yield
    finally:
        os.environ[CACHE_VARIABLE] = before

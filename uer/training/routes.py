"""The ways to compute an update, from the fastest to the plainest. All give the same result."""

import contextlib
from typing import NamedTuple

from uer.kernels.switches import switched


class Route(NamedTuple):
    name: str
    feature: str
    """What it has that the next one lacks."""
    compiles: bool = False
    replays: bool = False
    """Whether CUDA graphs replay the compiled code."""
    switched_off: tuple[str, ...] = ()

    def switches(self) -> contextlib.AbstractContextManager[None]:
        """Whatever runs on this route, held-out scoring too, must run within this."""
        return switched(**dict.fromkeys(self.switched_off, False))


GRAPH = Route("graph", "CUDA graphs", compiles=True, replays=True)
COMPILED = Route("compiled", "compiling", compiles=True)
EAGER = Route("eager", "flash attention")
PORTABLE = Route("portable attention", "the other fast paths", switched_off=("flash_attention",))
PLAIN = Route(
    "plain",
    "",
    switched_off=("flash_attention", "half_weights", "joined_products", "fused_vocabulary_loss"),
)
ROUTES = (GRAPH, COMPILED, EAGER, PORTABLE, PLAIN)

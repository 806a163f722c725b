"""Multi-head attention, and the choice of kernel for a batch."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uer.nn.attention_kernels import Cached, Grid, Kernel, Padded, Rows, Sight, VariableLength
from uer.nn.basics import INIT_STD, Linear, with_rows
from uer.nn.cache import Cache
from uer.nn.options import TransformerOptions


def rotary_frequencies(size: int, theta: float, device: torch.device | None = None) -> Tensor:
    # Spelled as published models compute it, since the last bit shows at far positions.
    return 1 / theta ** (torch.arange(0, size, 2, device=device) / size)


class Rotation:
    """Rotary positions, pairing each unit with the one half a head further on."""

    def __init__(self, rows: Rows, size: int, theta: float, dtype: torch.dtype) -> None:
        positions = with_rows(rows.layout.positions, rows.height)
        angles = (positions[:, None] * rotary_frequencies(size, theta, positions.device))[:, None]
        self.cos = torch.cat([angles.cos(), angles.cos()], -1).to(dtype)
        self.sin = torch.cat([-angles.sin(), angles.sin()], -1).to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.addcmul(x * self.cos, torch.cat([second, first], -1), self.sin)


@dataclass
class Plan:
    """All that attention needs to know about a batch."""

    kernel: Kernel
    rotations: tuple[Rotation, Rotation] | None = None

    @classmethod
    def of(
        cls,
        queries: Rows,
        keys: Rows | None,
        sight: Sight,
        like: Tensor,
        options: TransformerOptions,
        *,
        theta: float | None = None,
        cache: Cache | None = None,
        name: str = "",
    ) -> "Plan":
        def rotation(rows: Rows) -> Rotation:
            return Rotation(rows, options.head_size, theta or 1, like.dtype)

        kernel: Kernel
        if cache is not None or keys is None:
            assert cache is not None
            grid = Grid(*queries, options.heads, like.dtype)
            kernel = Cached(queries.layout, keys and keys.layout, sight, grid, cache, name)
        elif VariableLength.suits(like, options.head_size, sight):
            kernel = VariableLength(queries.layout, keys.layout, sight)
        else:
            kernel = Padded(queries, keys, sight, options.heads, like.dtype)
        return cls(kernel, (rotation(queries), rotation(keys)) if theta and keys else None)


def _sinusoids(count: int, size: int) -> Tensor:
    """Row r holds sin and cos of r / 10000^(2c / size), interleaved."""
    angles = torch.arange(count)[:, None] * rotary_frequencies(size, 10000)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Attention(nn.Module):
    relative: Tensor | None

    def __init__(self, options: TransformerOptions, within_sequence: bool = False) -> None:
        super().__init__()
        width, bias = options.hidden_size, not options.remove_transformer_bias
        self.heads, self.head_size = options.heads, options.head_size
        rate = options.attention_dropout
        self.rate = options.dropout if rate is None else rate
        self.query, self.key = Linear(width, width, bias), Linear(width, width, bias)
        self.value, self.output = Linear(width, width, bias), Linear(width, width, bias)
        shape = 2 * options.relative_distance + 1, self.head_size
        if not (within_sequence and options.reach):
            self.relative = None
        elif options.position_embedding == "relative_learned":
            self.relative = nn.Parameter(torch.randn(shape) * INIT_STD)
        else:
            self.register_buffer("relative", _sinusoids(*shape), persistent=False)

    def forward(self, x: Tensor, context: Tensor, plan: Plan) -> Tensor:
        shape = (self.heads, self.head_size)
        q = self.query(x).unflatten(1, shape)
        k, v = self.key(context).unflatten(1, shape), self.value(context).unflatten(1, shape)
        if plan.rotations:
            q, k = plan.rotations[0](q), plan.rotations[1](k)
        rate = self.rate if self.training else 0.0
        return self.output(plan.kernel(q, k, v, rate, self.relative).flatten(1))

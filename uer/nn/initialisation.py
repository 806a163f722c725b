"""Starting weights that skip the first, slow phase of learning."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from uer.config import option
from uer.nn.attention import Attention
from uer.nn.heads import VocabularyHead
from uer.nn.transformer import TransformerLayer


@dataclass
class InitOptions:
    """Fresh weights"""

    init: Literal["bert", "modern"] = option(
        "bert",
        "bert draws all from N(0, 0.02); modern starts as a unigram model with local attention",
    )


@torch.no_grad()
def start_modern(network: nn.Module, tokens: np.ndarray, vocab_size: int) -> None:
    counts = torch.from_numpy(np.bincount(tokens, minlength=vocab_size)) + 1.0
    for part in network.modules():
        if isinstance(part, TransformerLayer):  # Each layer starts as the identity.
            part.attention.output.weight.zero_()
            part.feed_forward.down.weight.zero_()
            _make_local(part.attention)
        elif (
            isinstance(part, VocabularyHead)
            and part.bias is not None
            and len(part.bias) == len(counts)
        ):
            part.bias.copy_((counts / counts.sum()).log())


def _make_local(attention: Attention) -> None:
    """Under rotary positions, equal queries and keys score highest where they are closest."""
    for projection in (attention.query, attention.key):
        if projection.bias is not None:
            projection.bias.fill_(1.0)

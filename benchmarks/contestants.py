"""UER's side of each race, through the Python API with default flags, and the matmul ceiling."""

import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path

import common
import torch
from race import Laps

import uer
from uer.data.batch import Batch
from uer.kernels.linear import project
from uer.kernels.memory import keeping_freed_memory
from uer.kernels.precision import PrecisionOptions
from uer.model.network import Network

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = torch.float32 if PrecisionOptions().resolve(DEVICE.type) == "fp32" else torch.bfloat16


@dataclass
class Job:
    """What UER trains on, for the peers to do the same."""

    batches: list[Batch]
    settings: dict
    vocab_size: int
    flops_per_token: float


def weights(module: torch.nn.Module) -> int:
    """Those in matrix products, a tied output layer included."""
    parts = (part for part in module.modules() if not isinstance(part, torch.nn.Embedding))
    return sum(p.numel() for part in parts for p in part.parameters(False) if p.dim() > 1)


def encoder_weights(encoder: uer.Encoder, tokens: float, read: float) -> float:
    """Summed over tokens. For those that no head reads, the last layer gives keys and values."""
    spared = 0
    if isinstance(encoder, uer.TransformerEncoder):
        last = encoder.stack.layers[-1]
        spared = weights(last) - weights(last.attention.key) - weights(last.attention.value)
    return weights(encoder) * tokens - spared * (tokens - read)


def flops_per_token(network: Network, batch: Batch) -> float:
    """6 for each weight used. Attention's own products do not count."""
    used = encoder_weights(network.encoder, len(batch.tokens), len((batch.read or batch).tokens))
    used += sum(weights(loss) * batch.counts[term] for term, loss in network.loss.items())
    return 6 * used / batch.token_count


def flops_per_text(verb: str, model: uer.Model, texts: list[str], flags: dict) -> float:
    written = flags.get("max_new_tokens", 0)
    lengths = [min(len(model.tokenizer.encode(text)) + 2, 512) + written for text in texts]
    tokens = sum(lengths) / len(texts)
    used = encoder_weights(model.encoder, tokens, 1 if verb == "predict" else tokens)
    return 2 * (used + weights(model.network.loss) * written)


def train(verb: str, flags: dict, job_path: Path, laps: Laps) -> None:
    """The whole loop is timed: building batches, clipping and reports too."""
    tokens = [batch.token_count for batch in pickle.loads(job_path.read_bytes()).batches]
    # The hook that follows every update, compiled or not. No built-in target uses it.
    Network.after_update = lambda *_: laps(tokens[laps.done])
    getattr(uer, verb)(**flags)


def job_of(verb: str, flags: dict, steps: int) -> Job:
    """The first batches of the run. A trial of one step shows its settings, data and network."""
    trial = Path(flags["output_model_path"]).with_name("trial.bin")
    model = getattr(uer, verb)(**flags | {"output_model_path": trial, "total_steps": 1})
    spec, data = common.run_data(**common.keywords(model), dataset_path=f"{trial}.dataset.pt")
    starts = range(0, steps * spec.update_size, spec.update_size)
    batches = [
        uer.collate(data.stream.examples(range(at, at + spec.update_size), 0.0)) for at in starts
    ]
    flops = sum(flops_per_token(model.network, batch) for batch in batches) / steps
    return Job(batches, model.settings, len(model.tokenizer), flops)


def infer(verb: str, model_path: Path, texts: list[str], flags: dict, laps: Laps) -> None:
    method = getattr(uer.load(model_path), verb)
    warnings.filterwarnings("ignore", ".* texts were cut")
    while True:
        method(texts, **flags)
        laps(len(texts))


def ceiling(laps: Laps) -> None:
    """FLOP/s of a large product, by the fastest kernel known for it."""
    rows, inner, outer = (16384, 4096, 4096) if DEVICE.type == "cuda" else (4096, 768, 3072)
    x, weight = (torch.randn(size, inner, device=DEVICE).to(DTYPE) for size in (rows, outer))
    repeats = -(-10 // laps.pace.timed)
    with keeping_freed_memory():
        while True:
            for _ in range(repeats if laps.done >= laps.pace.warm_up - 1 else 0):
                project(x, weight, None)
            laps(2 * rows * inner * outer * repeats)

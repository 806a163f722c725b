"""Each check returns what is probably wrong, or None. Its docstring is its line in the report."""

import functools
import math
import pickle
import threading
from pathlib import Path

import torch
from torch import Tensor

from uer import storage
from uer.commands.check_target.bench import BATCH_SIZE, Bench, Inapplicable
from uer.data.batch import collate
from uer.data.dataset import Dataset
from uer.data.example import Example
from uer.data.shapes import Shapes, shape_of
from uer.distributed.launch import launch
from uer.distributed.placement import LaunchOptions, place
from uer.distributed.world import World
from uer.errors import UerError
from uer.inference.model import Model
from uer.model.architecture import Architecture
from uer.model.model_file import ModelFile
from uer.model.network import Network
from uer.nn.initialisation import InitOptions
from uer.plugins import plugins_for_children
from uer.training.evaluation import evaluate

TOLERANCE = 1e-3
HALF = BATCH_SIZE // 2
OVERFIT_STEPS, OVERFIT_SHARE = 300, 0.5


def reproducible(bench: Bench) -> str | None:
    """the same index and seed give the same example and the same loss"""
    positions = range(4 * BATCH_SIZE)
    source = bench.source()
    backwards = [_content(bench.draw(source, position, 1)[0]) for position in reversed(positions)]
    if backwards[::-1] != [_content(e) for e in bench.draw(bench.source(), 0, len(positions))]:
        return (
            "An example came out differently when it was built again. Draw only from the `rng` "
            "that the DataLoader is given, and keep no state between examples."
        )
    network = bench.network()
    if len({repr(bench.losses(network, bench.examples)) for _ in range(4)}) > 1:
        return (
            "One batch gave different losses. Use torch's random numbers, which the loop seeds, "
            "not Python's or NumPy's; and change state only in Trainer.after_update."
        )
    return None


def _content(example: Example) -> bytes:
    parts = example.tokens, example.segments, example.decoder_tokens
    arrays = [
        *parts,
        *example.columns.values(),
        *(a for term in example.terms.values() for a in term),
    ]
    return pickle.dumps([None if array is None else array.tolist() for array in arrays])


def gradients(bench: Bench) -> str | None:
    """every term gives a gradient, and every trainable parameter gets a finite one"""
    network, batch = bench.network(), collate(bench.examples)
    params = list(network.trainable().values())
    for term, (loss, *_) in network(batch).items():
        grads = (
            torch.autograd.grad(loss, params, retain_graph=True, allow_unused=True)
            if loss.requires_grad
            else ()
        )
        if batch.counts[term] and not any(grad is not None and grad.any() for grad in grads):
            return f"The term {term!r} gives no gradient. Look for detach, no_grad or argmax."
    for name, grad in bench.gradients([bench.examples]).items():
        if not grad.isfinite().all():
            return (
                f"The gradient of {name} is not finite. Look for a division by zero or a log of it."
            )
        # A bias on attention's keys cancels in the softmax, so zero is right for it.
        if not grad.any() and not name.endswith("key.bias"):
            return f"The gradient of {name} is zero. Check that the loss really depends on it."
    return None


def frozen(bench: Bench) -> str | None:
    """no update changes a frozen weight, unless Trainer.after_update does"""
    network = bench.network().train()
    before = {name: value.clone() for name, value in _frozen_state(network).items()}
    bench.update(bench.updater(network), bench.examples, seed=0)
    for name, value in _frozen_state(network).items():
        if not torch.equal(value, before[name]):
            return (
                f"{name} is frozen, but an update changed it. Give a teacher its own copy of the "
                "weights with copy.deepcopy, and change it only in Trainer.after_update."
            )
    return None


def _frozen_state(network: Network) -> dict[str, Tensor]:
    """Frozen parameters, and the buffers of modules that have no others."""
    state: dict[str, Tensor] = {n: p for n, p in network.named_parameters() if not p.requires_grad}
    for prefix, module in network.named_modules():
        if {param.requires_grad for param in module.parameters()} == {False}:
            state |= dict(module.named_buffers(prefix))
    return state


def sums(bench: Bench) -> str | None:
    """each term is a sum, which grows with the batch"""
    network = bench.network()
    once, fourfold = (bench.losses(network, bench.examples * times) for times in (1, 4))
    for term, loss in once.items():
        if abs(fourfold[term]) < 2 * abs(loss):
            return (
                f"The term {term!r} was {loss:.4g} for a batch and {fourfold[term]:.4g} for four "
                "copies of it, so it is probably a mean. Return a sum; the loop divides."
            )
    return None


def independent(bench: Bench) -> str | None:
    """an example's loss does not depend on its batch mates"""
    bench.require_separate_examples()
    network = bench.network()
    alone = [bench.losses(network, [example]) for example in bench.examples]
    for term, together in bench.losses(network, bench.examples).items():
        apart = sum(losses[term] for losses in alone)
        if not math.isclose(together, apart, rel_tol=TOLERANCE / 10, abs_tol=1e-6):
            return (
                f"The term {term!r} is {together:.6g} for a batch but {apart:.6g} for its examples "
                "one by one. Unless it is a mean, something mixes rows of different examples. "
                "If that is meant, set examples_interact = True on the Trainer."
            )
    return None


def accumulation(bench: Bench) -> str | None:
    """two micro-batches give the gradients of one batch"""
    bench.require_separate_examples()
    if name := _first_difference(
        bench, bench.gradients([bench.examples[:HALF], bench.examples[HALF:]])
    ):
        return (
            f"The gradient of {name} changes when the batch is split. Return sums, and do not "
            "scale them by anything that depends on the batch."
        )
    return None


def filler(bench: Bench) -> str | None:
    """the filler of fixed shapes changes no loss and no gradient"""
    bench.require_exact_losses()
    batch, updater = collate(bench.examples), bench.updater(bench.network())
    # A term with one label for each example never has filler.
    shape = {
        axis: length if axis[-1] == "count" and length == BATCH_SIZE else length + 2 * BATCH_SIZE
        for axis, length in shape_of(batch).items()
    }
    padded = Shapes([batch]).pad(batch, shape)
    with torch.no_grad():
        plain, filled = (updater.network(each) for each in (batch, padded))
    for term, (loss, correct, *_) in plain.items():
        same_loss = math.isclose(filled[term].loss, loss, rel_tol=TOLERANCE / 10, abs_tol=1e-6)
        if not same_loss or filled[term].correct != correct:
            return (
                f"Filler changes the term {term!r}. Multiply each label's loss, and each right "
                "answer, by batch.scored(term); or leave out fixed_shapes."
            )
    updater.backward([padded], batch.counts, seed=0)
    grads = {name: p.grad for name, p in updater.network.trainable().items() if p.grad is not None}
    if name := _first_difference(bench, grads):
        return f"Filler changes the gradient of {name}. Keep its rows out of every sum."
    return None


def processes(bench: Bench) -> str | None:
    """two processes give the gradients of one"""
    bench.require_exact_losses()
    try:
        plugins = bench.plugins + plugins_for_children(bench.architecture.classes, "world_size")
    except UerError:
        raise Inapplicable("other processes cannot import classes from a notebook") from None
    path = bench.folder / "gradients.pt"
    work = functools.partial(
        _half_of_batch, bench.architecture, bench.init, bench.dataset.name, path
    )
    launch(place(LaunchOptions(device="cpu", world_size=2), env={}), work, plugins)
    if name := _first_difference(bench, torch.load(path, weights_only=True)):
        return (
            f"The gradient of {name} differs on two processes. Return sums; where examples "
            "interact, fetch the other processes' rows with uer.gather."
        )
    return None


def _half_of_batch(
    architecture: Architecture,
    init: InitOptions,
    dataset: str,
    path: Path,
    world: World,
    _: threading.Event,
) -> None:
    bench = Bench(architecture, init, Dataset.open(dataset), path.parent, plugins=[])
    grads = bench.gradients([bench.examples[world.rank * HALF :][:HALF]], world)
    world.on_first(lambda: torch.save(grads, path))


def _first_difference(bench: Bench, grads: dict[str, Tensor]) -> str | None:
    wanted = bench.gradients([bench.examples])
    floor = max(grad.norm() for grad in wanted.values()) * TOLERANCE / 100
    differs = (
        n
        for n, grad in wanted.items()
        if not (grads[n] - grad).norm() <= TOLERANCE * grad.norm() + floor
    )
    return next(differs, None)


def overfit(bench: Bench) -> str | None:
    """training on one small batch halves each term"""
    network, counts = bench.network(shaken=False), collate(bench.examples).counts
    first = bench.losses(network, bench.examples)
    stuck = list(first)
    for step in bench.train(network, lambda _: bench.examples):
        if step % 10 == 0:
            now = bench.losses(network, bench.examples)
            stuck = [t for t in stuck if not now[t] <= first[t] - abs(first[t]) * OVERFIT_SHARE]
        if not stuck or step == OVERFIT_STEPS:
            break
    for term in stuck:
        return (
            f"In {OVERFIT_STEPS} steps on one batch, the term {term!r} only went from "
            f"{first[term] / counts[term]:.3f} to {now[term] / counts[term]:.3f}. Check the loss's "
            "sign, that labels line up with the positions read, and that the input can decide them."
        )
    if empty := [term for term, count in counts.items() if not count]:
        return (
            f"The term {empty[0]!r} has no labels in {BATCH_SIZE} examples, so it teaches nothing."
        )
    return None


def saving(bench: Bench) -> str | None:
    """a saved model gives the same loss when it is loaded"""
    network, path = bench.network(), bench.folder / "model.bin"
    updates = bench.train(network, lambda _: bench.examples)
    while next(updates) < 3:
        pass
    file = ModelFile("", bench.architecture.values, bench.schema, network.state_dict())
    storage.save(path, "model", file.content())
    torch.manual_seed(1)
    loaded = Model(ModelFile.open(path), precision="fp32").network
    before, after = bench.losses(network, bench.examples), bench.losses(loaded, bench.examples)
    if not all(math.isclose(before[term], after[term], rel_tol=1e-6) for term in before):
        return (
            "The loss changed when the model was saved and loaded. Keep all state in the Loss's "
            "parameters, buffers (register_buffer) or submodules."
        )
    return None


def reports(bench: Bench) -> str | None:
    """held-out data is scored, with the Trainer's figures, and the same each time"""
    network, examples = bench.network(), bench.architecture.examples(bench.dataset, training=False)
    scores = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        scores.append(evaluate(network, examples, 4 * BATCH_SIZE, "fp32", World()))
    for name, value in scores[0].items():
        if not math.isfinite(value):
            return (
                f"The held-out figure {name} is {value}. Check the Trainer's metrics and evaluate."
            )
    bench.require_exact_losses()
    if changed := [name for name, value in scores[0].items() if value != scores[1][name]]:
        return f"The held-out figure {changed[0]} changed between two evaluations of one model."
    return None

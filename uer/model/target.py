"""A target is a DataLoader, a Loss and a Trainer under one name."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.data.loader import DataLoader, LoaderContext, Visibility
from uer.data.schema import Schema
from uer.errors import UerError
from uer.model.predictor import Predictor
from uer.nn.encoder import Encoder
from uer.nn.losses import Term
from uer.registry import TARGETS
from uer.settings import NoOptions, flags_of, for_held_out

Terms = Mapping[str, Term | Tensor]
Outcomes = Mapping[str, list[tuple[np.ndarray, np.ndarray]]]
"""For each term that gives guesses, the labels and guesses of each held-out example in order."""
HeadForm = Literal[
    "classifier", "regressor", "tagger", "masked_lm", "causal_lm", "seq2seq_lm", "next_sentence"
]


class Loss(nn.Module):
    """A target's heads. It must not keep the encoder as an attribute; the Trainer has that.

    Only `forward` is needed to train. The rest says what a trained model can do.
    """

    head_form: ClassVar[HeadForm | None] = None
    """The standard form of `self.head`, if it has one. An export then includes the head."""
    label_column: ClassVar[str | None] = None
    """The dataset's column whose names are the head's classes."""
    fills_masks: ClassVar[bool] = False
    """Whether `self.head` scores the token behind a `[MASK]` from that position's own state."""
    input_columns: ClassVar[tuple[str, ...]] = ()
    """The columns of a table that `predict` takes. Without any, the target does not predict."""

    def __init__(self, encoder: Encoder, schema: Schema, options: Any) -> None:
        super().__init__()
        self.schema, self.options = schema, options

    def forward(self, hidden: dict[str, Tensor], batch: Batch) -> Terms:
        """Each term's loss as a sum over its labels. `hidden[term]` has the states it reads."""
        raise NotImplementedError

    def predict(self, inputs: Iterable[Any], predictor: Predictor) -> Iterator[dict[str, Any]]:
        """An output row for each input: a text, or a tuple in the order of `input_columns`."""
        raise NotImplementedError


class Trainer:
    """What the one train loop asks of a target. Every hook has a default that serves most."""

    visibility: ClassVar[tuple[Visibility, ...]] = ("full", "prefix", "split", "causal")
    """The encoders that cannot see the answer. The first is what the target gets by default."""
    examples_interact: ClassVar[bool] = False
    """Whether an example's loss depends on the others in its batch, as in contrastive learning."""
    finetuning_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings of the target's own whose defaults differ under `finetune`."""

    def __init__(self, encoder: Encoder, loss: Any, options: Any) -> None:
        self.encoder, self.loss, self.options = encoder, loss, options

    @classmethod
    def best_metric(cls, options: Any) -> str:
        """The held-out figure by which fine-tuning picks its best epoch."""
        return "loss"

    def forward(self, batch: Batch) -> Terms:
        return self.loss(self.encoder.read(batch), batch)

    def after_update(self, progress: float) -> None:
        """Runs without gradients after each optimizer step, in every process."""

    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """More figures for a report, derived from its `loss_<term>` and `acc_<term>`."""
        return {}

    def evaluate(self, loader: Any, outcomes: Outcomes) -> dict[str, float]:
        """More figures for a held-out report, from the target's held-out DataLoader."""
        return {}


@dataclass(frozen=True)
class Target:
    name: str
    loader: type[DataLoader]
    loss: type[Loss]
    trainer: type[Trainer]
    options: type
    fixed_shapes: bool = False

    def new_loader(self, context: LoaderContext, options: Any) -> DataLoader:
        return self.loader(context, options if context.training else for_held_out(options))

    @property
    def classes(self) -> tuple[type, ...]:
        return self.loader, self.loss, self.trainer, self.options


def register_target(
    name: str,
    loader: type[DataLoader],
    loss: type[Loss],
    trainer: type[Trainer] = Trainer,
    options: type = NoOptions,
    *,
    fixed_shapes: bool = False,
) -> None:
    """Each of the three classes receives an instance of the `options` dataclass.

    With `fixed_shapes`, the target promises to ignore filler, and so compiles whole.
    """
    for given, base in ((loader, DataLoader), (loss, Loss), (trainer, Trainer)):
        if not (isinstance(given, type) and issubclass(given, base)):
            raise UerError(
                f"register_target({name!r}, ...) takes a DataLoader, a Loss and a Trainer class, "
                f"in that order, but {given!r} is not a subclass of uer.{base.__name__}."
            )
    if not name or "." in name:
        raise UerError(f"A target's name cannot be empty or hold a dot, as {name!r} does.")
    flags_of(options)
    target = Target(name, loader, loss, trainer, options, fixed_shapes)
    TARGETS.add(name, (target,), _registering_module())


def register_combination(name: str, *parts: str) -> None:
    """A name for targets that are trained together, as `--target first second` would."""
    TARGETS.add(name, tuple(t for part in parts for t in TARGETS[part]), _registering_module())


def built_in_targets() -> list[Target]:
    return [part for name in TARGETS.built_in() for part in TARGETS[name]]


def target_with_head(form: HeadForm) -> Target:
    """The built-in target that goes on training an imported head of this form."""
    return next(target for target in built_in_targets() if target.loss.head_form == form)


def as_combination(names: Sequence[str]) -> list[str]:
    """The value of `--target` for these targets: one name, if a built-in combination has them."""
    matching = (n for n in TARGETS.built_in() if [part.name for part in TARGETS[n]] == list(names))
    return list(matching)[:1] or list(names)


def _registering_module() -> str:
    return sys._getframe(2).f_globals["__name__"]

"""A run's targets, checked to be able to share one input."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from uer.data.finished import FinishedDataLoader
from uer.data.loader import (
    DataLoader,
    FramingVersion,
    LoaderContext,
)
from uer.data.pairs import PairDataLoader
from uer.data.schema import Schema
from uer.data.stream import LoadedExamples
from uer.errors import UerError
from uer.model.target import Target, Trainer
from uer.registry import TARGETS
from uer.settings import Settings, option, values_of


@dataclass
class TargetChoice:
    """Target"""

    target: list[str] = option(["bert"], "one target, or several to train on one forward pass")
    target_weights: list[float] = option([], "each target's weight in the loss", minimum=0)


class Objective:
    """One target, or several that share their input."""

    def __init__(self, settings: Settings) -> None:
        self.choice = choice = settings.take(TargetChoice)
        self.name = " ".join(choice.target)
        weights = choice.target_weights or [1.0] * len(choice.target)
        if not weights or len(weights) != len(choice.target):
            raise UerError(f"--target_weights needs one number for each target in {self.name!r}.")
        self.targets: list[Target] = [part for name in choice.target for part in TARGETS[name]]
        self.weights = [w for n, w in zip(choice.target, weights, strict=True) for _ in TARGETS[n]]
        self.options: list[Any] = [settings.take(target.options) for target in self.targets]
        self.visibility = [
            visibility
            for visibility in self.targets[0].trainer.visibility
            if all(visibility in target.trainer.visibility for target in self.targets)
        ]
        builders = [t for t in self.targets if t.loader.example is not DataLoader.example]
        self.builder = (builders or self.targets)[0]
        """The target whose DataLoader chooses each example's text. The others only annotate it."""
        framing = settings.take(FramingVersion)
        self.framing_version = framing.framing_version
        self.values = values_of(choice, framing, *self.options)
        if len(self.targets) > 1:
            self._require_shared_input(builders)

    def _require_shared_input(self, builders: list[Target]) -> None:
        owners = [target.name for target in self.targets if target.loader.owns_tokens]
        own_pass = [t.name for t in self.targets if t.trainer.forward is not Trainer.forward]
        names = [target.name for target in self.targets]
        if repeated := [name for name in names if names.count(name) > 1]:
            reason = f"it holds {repeated[0]} twice"
        elif len(builders) > 1:
            reason = f"{builders[0].name} and {builders[1].name} each build sequences of their own"
        elif len(owners) > 1:
            reason = f"{owners[0]} and {owners[1]} each change the tokens or need them unchanged"
        elif own_pass:
            reason = f"{own_pass[0]} has a forward pass of its own"
        elif not self.visibility:
            reason = "no encoder suits them all"
        else:
            return
        raise UerError(
            f"--target {self.name} cannot share one input: {reason}. Train them in turn."
        )

    @property
    def layout(self) -> str:
        return self.builder.loader.layouts[0]

    @property
    def examples_interact(self) -> bool:
        return any(target.trainer.examples_interact for target in self.targets)

    @property
    def reads_pairs(self) -> bool:
        return issubclass(self.builder.loader, PairDataLoader)

    def extended(self, schema: Schema) -> Schema:
        """The schema with the special tokens that the targets add."""
        pairs = zip(self.targets, self.options, strict=True)
        added = [token for t, options in pairs for token in t.loader.added_tokens(options)]
        tokenizer = schema.tokenizer.with_added(added)
        if not self.framing_version:
            tokenizer = tokenizer.with_template(tokenizer.plain_template)
        return dataclasses.replace(schema, tokenizer=tokenizer)

    def examples(self, context: LoaderContext) -> LoadedExamples:
        dataset = context.dataset
        if dataset.layout in FinishedDataLoader.layouts:
            return self._finished_examples(context)
        if dataset.layout not in self.builder.loader.layouts:
            raise UerError(
                f"{dataset.name} has the {dataset.layout} layout, but --target {self.name} reads "
                f"{self.layout}. Preprocess such a corpus with --target {self.name}."
            )
        loaders = [
            t.new_loader(context, o) for t, o in zip(self.targets, self.options, strict=True)
        ]
        return LoadedExamples(loaders[self.targets.index(self.builder)], loaders)

    def _finished_examples(self, context: LoaderContext) -> LoadedExamples:
        """Targets whose labels are in the file get those. Others may annotate unmasked examples."""
        builder = FinishedDataLoader(context, [target.name for target in self.targets])
        loaders: list[DataLoader] = []
        for target, options in zip(self.targets, self.options, strict=True):
            loader = target.loader
            only_annotates = loader.example is DataLoader.example and "documents" in loader.layouts
            if target.name in builder.terms:
                loaders.append(builder)
            elif only_annotates and not builder.stored.is_masked:
                loaders.append(target.new_loader(context, options))
            else:
                made_for = " ".join(context.dataset.defaults["target"])
                raise UerError(
                    f"{context.dataset.name} holds finished examples for --target {made_for}, "
                    f"which cannot serve {self.name}. Use that target, or give the corpus."
                )
        return LoadedExamples(builder, loaders)

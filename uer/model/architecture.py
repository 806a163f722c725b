"""Which encoder and targets a run has, checked to suit each other."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from uer.data.dataset import Dataset
from uer.data.finished import FinishedDataLoader
from uer.data.loader import (
    DataLoader,
    LoaderContext,
    SequenceOptions,
    Visibility,
    require_positions,
)
from uer.data.schema import Schema
from uer.data.stream import LoadedExamples
from uer.errors import UerError
from uer.model.network import Network
from uer.model.target import Target, Trainer
from uer.nn.encoder import Encoder
from uer.nn.encoders.transformer import VISIBILITY_OF_MASK
from uer.registry import ENCODERS, TARGETS
from uer.settings import Settings, option, values_of

SUITABLE = {
    "full": "--encoder bert",
    "causal": "--encoder gpt, lstm, gru or gatedcnn",
    "prefix": "--encoder transformer --mask causal_with_prefix",
    "split": "--encoder bilstm",
}


@dataclass
class TargetChoice:
    """Target"""

    target: list[str] = option(["bert"], "one target, or several to train on one forward pass")
    target_weights: list[float] = option([], "each target's weight in the loss", minimum=0)


@dataclass
class EncoderChoice:
    """Encoder"""

    encoder: str | None = option(None, "by default, one that suits the target")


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
            seen
            for seen in self.targets[0].trainer.visibility
            if all(seen in target.trainer.visibility for target in self.targets)
        ]
        builders = [t for t in self.targets if t.loader.example is not DataLoader.example]
        self.builder = (builders or self.targets)[0]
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

    def extended(self, schema: Schema) -> Schema:
        """The schema with the special tokens that the targets add."""
        pairs = zip(self.targets, self.options, strict=True)
        added = [token for t, options in pairs for token in t.loader.added_tokens(options)]
        return dataclasses.replace(schema, tokenizer=schema.tokenizer.with_added(added))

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
        """The file answers for the targets that it can. Others may annotate unmasked examples."""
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
                made_for = " ".join(context.dataset.content["defaults"]["target"])
                raise UerError(
                    f"{context.dataset.name} holds finished examples for --target {made_for}, "
                    f"which cannot serve {self.name}. Use that target, or give the corpus."
                )
        return LoadedExamples(builder, loaders)


def choose_encoder(settings: Settings, visibility: Visibility = "full") -> tuple[str, Any]:
    """The encoder's name and options. What the settings leave open follows `visibility`."""
    name = settings.take(EncoderChoice).encoder
    name = name or ("bilstm" if visibility == "split" else "transformer")
    options = settings.take(ENCODERS[name].Options)
    if masks := getattr(ENCODERS[name], "masks", None):
        suited = (mask for mask in masks if VISIBILITY_OF_MASK[mask] == visibility)
        options.mask = options.mask or next(suited, masks[0])
    return name, options


class Architecture:
    def __init__(self, settings: Settings) -> None:
        self.objective = objective = Objective(settings)
        self.encoder_name, self.encoder_options = choose_encoder(settings, objective.visibility[0])
        self.encoder: type[Encoder] = ENCODERS[self.encoder_name]
        self.visibility = self.encoder.visibility_of(self.encoder_options)
        if self.visibility not in objective.visibility:
            raise UerError(
                f"--target {objective.name} cannot use the {self.encoder_name} encoder with "
                f"{self.visibility} visibility: it would see the answers, or could not give the "
                f"states that the target reads. Use {SUITABLE[objective.visibility[0]]}."
            )
        self.sequences = settings.take(SequenceOptions)
        self.position_limit = self.encoder.style_of(self.encoder_options).position_limit
        require_positions("seq_length", self.sequences.seq_length, self.position_limit)

    @property
    def values(self) -> dict[str, Any]:
        options = (self.objective.choice, *self.objective.options, self.encoder_options)
        return values_of(*options, self.sequences) | {"encoder": self.encoder_name}

    @property
    def classes(self) -> list[type]:
        return [
            self.encoder,
            *(each for target in self.objective.targets for each in target.classes),
        ]

    def examples(self, dataset: Dataset, training: bool) -> LoadedExamples:
        context = LoaderContext(
            dataset,
            self.sequences,
            self.visibility,
            training,
            self.position_limit,
            self.encoder.attends,
        )
        return self.objective.examples(context)

    def new_encoder(self, schema: Schema) -> Encoder:
        return self.encoder(self.encoder_options, len(schema.tokenizer))

    def network(self, schema: Schema, encoder: Encoder | None = None) -> Network:
        encoder = encoder or self.new_encoder(schema)
        trainers = {
            target.name: target.trainer(encoder, target.loss(encoder, schema, options), options)
            for target, options in zip(self.objective.targets, self.objective.options, strict=True)
        }
        return Network(encoder, trainers, self.objective.weights)

"""Which encoder and targets a run has, checked to suit each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uer.data.dataset import Dataset
from uer.data.loader import (
    LoaderContext,
    SequenceOptions,
    Visibility,
    require_positions,
)
from uer.data.schema import Schema
from uer.data.stream import LoadedExamples
from uer.errors import UerError
from uer.model.network import Network
from uer.model.objective import Objective
from uer.nn.encoder import Encoder
from uer.nn.encoders.transformer import VISIBILITY_OF_MASK
from uer.nn.initialisation import FastStart, InitOptions
from uer.nn.token_counts import TokenCounts
from uer.registry import ENCODERS
from uer.settings import Settings, option, values_of

COUNTED_TOKENS = 2**22
ENCODERS_BY_VISIBILITY = {
    "full": "--encoder bert",
    "causal": "--encoder gpt, lstm, gru or gatedcnn",
    "prefix": "--encoder transformer --mask causal_with_prefix",
    "split": "--encoder bilstm",
}


@dataclass
class EncoderChoice:
    """Encoder"""

    encoder: str | None = option(None, "by default, one that suits the target")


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
    """All that decides a network and its examples. It builds both."""

    def __init__(self, settings: Settings) -> None:
        self.objective = objective = Objective(settings)
        self.encoder_name, self.encoder_options = choose_encoder(settings, objective.visibility[0])
        self.encoder: type[Encoder] = ENCODERS[self.encoder_name]
        self.visibility = self.encoder.visibility_of(self.encoder_options)
        if self.visibility not in objective.visibility:
            raise UerError(
                f"--target {objective.name} cannot use the {self.encoder_name} encoder with "
                f"{self.visibility} visibility: it would see the answers, or could not give the "
                f"states that the target reads. "
                f"Use {ENCODERS_BY_VISIBILITY[objective.visibility[0]]}."
            )
        self.sequences = settings.take(SequenceOptions)
        self.style = self.encoder.style_of(self.encoder_options)
        self.position_limit = self.style.position_limit
        require_positions("seq_length", self.sequences.seq_length, self.position_limit)

    @property
    def values(self) -> dict[str, Any]:
        own = values_of(self.encoder_options, self.sequences) | {"encoder": self.encoder_name}
        return self.objective.values | own

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as plain values, since a plugin's classes may have no importable name."""
        return Architecture, (Settings(self.values),)

    @property
    def classes(self) -> list[type]:
        return [
            self.encoder,
            *(each for target in self.objective.targets for each in target.classes),
        ]

    @property
    def takes_fixed_shapes(self) -> bool:
        """Whether every part is known to ignore filler."""
        targets_do = all(target.fixed_shapes for target in self.objective.targets)
        return targets_do and self.encoder_name in ENCODERS.built_in()

    def examples(self, dataset: Dataset, training: bool) -> LoadedExamples:
        context = LoaderContext(
            dataset,
            self.sequences,
            self.visibility,
            training,
            self.position_limit,
            self.encoder.attends,
            self.objective.framing_version,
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

    def fresh_network(self, schema: Schema, init: InitOptions, data: Sequence[Dataset]) -> Network:
        """A network to train from scratch on `data`."""
        if init.init == "bert":
            return self.network(schema)
        start = FastStart(count_tokens(schema, data), self.objective.reads_pairs)
        # The encoder comes first, since a Loss may copy it.
        encoder = self.new_encoder(schema)
        start.apply(encoder)
        network = self.network(schema, encoder)
        start.apply(network.loss)
        return network


def count_tokens(schema: Schema, data: Sequence[Dataset]) -> dict[str, TokenCounts]:
    """For each vocabulary, in a sample of the training text with a marker at each line's end."""
    samples = [each.sampled_text(COUNTED_TOKENS // len(data)) for each in data]
    tokens, lines = map(np.concatenate, zip(*samples, strict=True))
    sides = {"tokens": schema.tokenizer, "target tokens": schema.own_target_tokenizer}
    has_sides = all(each.layout == "parallel" for each in data)
    tokenizers = {n: t for n, t in sides.items() if t and (has_sides or n == "tokens")}
    counts = {}
    for side, (name, tokenizer) in enumerate(tokenizers.items()):
        is_own = lines % len(tokenizers) == side  # Two vocabularies take turns, line by line.
        line_ends = np.diff(lines[is_own]).nonzero()[0] + 1
        text = np.insert(tokens[is_own], line_ends, tokenizer.decoding.ends[0])
        counts[name] = TokenCounts(text, len(tokenizer))
    return counts

"""`uer.load`: a trained model, ready to use."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from uer import storage
from uer.data.dataset import Dataset
from uer.data.loader import FramingVersion, require_positions
from uer.data.options import BatchOptions
from uer.distributed.world import World
from uer.errors import UerError
from uer.inference.batching import BatchingPredictor
from uer.inference.embedding import embed, embedder_for
from uer.inference.options import (
    EmbedOptions,
    FillOptions,
    LoadOptions,
    PredictOptions,
)
from uer.inference.outputs import one_for_each
from uer.inference.scoring import scoring_settings
from uer.inference.texts import Candidate, Use, fill_masks, prompts, usable_or_none
from uer.interop.huggingface.folder import Exported, ExportOptions, write_folder
from uer.interop.huggingface.published import Published
from uer.interop.loading import open_model
from uer.kernels.linear import PackedWeights, reusing_weights
from uer.kernels.memory import keeping_freed_memory
from uer.kernels.precision import PrecisionOptions, autocast
from uer.logs.metrics import read_metrics
from uer.model.architecture import Architecture, choose_encoder
from uer.model.generation import DecoderLoss, GenerativeLoss
from uer.model.model_file import ModelFile
from uer.model.network import Network
from uer.model.predictor import Text
from uer.model.target import built_in_targets
from uer.nn.encoder import Encoder
from uer.nn.search import GenerationOptions
from uer.plugins import load_plugins
from uer.registry import ENCODERS
from uer.settings import Origin, Settings, take_only, values_of
from uer.training.evaluation import evaluate

T = TypeVar("T")
LONGEST_BY_DEFAULT = 512


class Model:
    """Each method that takes texts takes one, or any iterable of them."""

    def __init__(self, file: ModelFile, device_type: str = "cpu", precision: str = "auto") -> None:
        self.file, self.settings, self.schema = file, file.settings, file.schema
        self.tokenizer = file.schema.tokenizer
        self.device = torch.device(device_type)
        self.precision = take_only(PrecisionOptions, {"precision": precision}).resolve(device_type)
        if precision == "auto" and self.precision == "fp16":
            self.precision = "fp32"  # Some models outgrow fp16, and only training would notice.
        self._packed_weights = PackedWeights()

    def __repr__(self) -> str:
        return f"<uer.Model {self.file.name}: {self.target}, step {self.file.step}>"

    @property
    def target(self) -> str:
        return " ".join(self.settings["target"]) or "none"

    @property
    def metrics(self) -> dict[str, Any]:
        """The last held-out scores or, if nothing was held out, the last training scores."""
        return self.file.metrics[-1] if self.file.metrics else {}

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of the metrics.jsonl beside the model."""
        return read_metrics(Path(f"{self.file.name}.logs"))

    @functools.cached_property
    def encoder(self) -> Encoder:
        """A torch module from a Batch to hidden states. It needs no target's plugin."""
        name, options = choose_encoder(Settings(self.settings))
        with torch.random.fork_rng([]):
            encoder = ENCODERS[name](options, len(self.tokenizer))
        self._load_weights(encoder, "encoder.")
        return encoder.to(self.device).eval()

    @functools.cached_property
    def network(self) -> Network:
        """The encoder with its heads."""
        return self._network(self.architecture({}))

    def architecture(self, changes: Mapping[str, Any]) -> Architecture:
        if not self.settings["target"]:
            raise UerError(f"{self.file.name} has no head. Use `uer embed`, or fine-tune it.")
        if not self.file.has_targets:
            raise UerError(
                f"{self.file.name} has no head that can be used: its target is "
                f"{self.target}. If a plugin defines that, pass it as --plugin."
            )
        return Architecture(Settings({**self.settings, **changes}))

    def _network(self, architecture: Architecture) -> Network:
        with torch.random.fork_rng([]):
            network = architecture.network(self.schema, self.encoder)
        for name, loss in network.loss.items():
            self._load_weights(loss, f"loss.{name}.")
        return network.to(self.device).eval()

    def _load_weights(self, module: torch.nn.Module, prefix: str) -> None:
        weights = self.file.weights.items()
        try:
            module.load_state_dict(
                {k.removeprefix(prefix): v for k, v in weights if k.startswith(prefix)}
            )
        except RuntimeError as error:
            raise UerError(
                f"{self.file.name} does not fit its settings or plugin. {error}"
            ) from None

    @contextlib.contextmanager
    def _inference_mode(self) -> Iterator[None]:
        with (
            torch.no_grad(),
            autocast(self.device, self.precision),
            keeping_freed_memory(hand_back=False),
            reusing_weights(self._packed_weights),
        ):
            yield

    @property
    def _longest(self) -> int:
        return (
            self.settings.get("published_limit")
            or self.encoder.style.position_limit
            or LONGEST_BY_DEFAULT
        )

    @property
    def _trained_length(self) -> int:
        return self.settings.get("seq_length") or self._longest

    def _predictor(self, seq_length: int, batch_size: int, **options: Any) -> BatchingPredictor:
        require_positions("seq_length", seq_length, self.encoder.style.position_limit)
        return BatchingPredictor(
            self.encoder,
            self.tokenizer,
            seq_length,
            self._trained_length,
            batch_size,
            self._inference_mode,
            reads_verbatim=self.file.reads_verbatim,
            framing_version=Settings(self.settings).take(FramingVersion).framing_version,
            **options,
        )

    def _loss_that(self, is_able: Callable[[Any], object], purpose: str) -> Any:
        """The first of the model's Losses whose class `is_able` to serve the purpose."""
        for loss in self.network.loss.values():
            if is_able(type(loss)):
                return loss
        able = ", ".join(dict.fromkeys(t.name for t in built_in_targets() if is_able(t.loss)))
        raise UerError(
            f"{self.file.name} was trained with --target {self.target}, but {purpose} needs a "
            f"target that says it can, such as {able}."
        )

    @property
    def predicting_loss(self) -> Any:
        return self._loss_that(lambda loss: loss.input_columns, "predicting")

    def evaluate(
        self, dataset_path: str | os.PathLike[str] | Dataset, **typed: Any
    ) -> dict[str, Any]:
        """One line of metrics for a whole dataset, masked as held-out data is in training."""
        if isinstance(dataset_path, Dataset):
            dataset = dataset_path
        else:
            dataset = Dataset.open(os.fspath(dataset_path))
            storage.verify(os.fspath(dataset_path))
        settings = scoring_settings(self.file, dataset.defaults, typed)
        architecture = self.architecture(settings)
        is_own = architecture.objective.name == self.target
        network = self.network if is_own else self._network(architecture)
        examples = architecture.examples(
            dataset.read_as(self.schema, self.file.name), training=False
        )
        for note in examples.notes():
            warnings.warn(note, stacklevel=2)
        batch_size = Settings(settings).take(BatchOptions).batch_size
        with keeping_freed_memory():
            metrics = evaluate(
                network, examples, batch_size, self.precision, World(device=self.device)
            )
        when = {"split": "valid", "step": self.file.step, "elapsed": round(self.file.elapsed, 3)}
        return when | metrics

    def fill_mask(self, texts: str | Iterable[str], **typed: Any) -> Any:
        """For each `[MASK]` in a text, the likeliest tokens with their probabilities."""
        options = take_only(FillOptions, typed)
        return _one_or_many(texts, self.stream_fill_mask(_listed(texts), options))

    def stream_fill_mask(
        self, texts: Iterable[str], options: FillOptions
    ) -> Iterator[list[list[Candidate]]]:
        head = self._loss_that(lambda loss: loss.fills_masks, "filling masks").head
        return fill_masks(
            texts, self._predictor(self._longest, options.batch_size), head, options.top_k
        )

    def generate(self, prompts: str | Iterable[str], **typed: Any) -> Any:
        """For a language model, each prompt continued; with a decoder, the text that it writes."""
        options = take_only(GenerationOptions, typed)
        return _one_or_many(prompts, self.stream_generate(_listed(prompts), options))

    def stream_generate(self, texts: Iterable[str], options: GenerationOptions) -> Iterator[str]:
        predictor = self._predictor(self._longest, options.batch_size)
        defaults = Published.of(self.settings).generation_defaults(
            self._generating_use == "translate"
        )
        given = {name: value for name, value in values_of(options).items() if value is not None}
        options = Settings(given).with_layer(Origin.SOURCE_MODEL, defaults).take(GenerationOptions)
        framed = prompts(texts, predictor, self._generating_use)
        return self._generating_loss.generate(framed, predictor, options)

    @property
    def _generating_loss(self) -> Any:
        return self._loss_that(lambda loss: issubclass(loss, GenerativeLoss), "generating")

    @property
    def _generating_use(self) -> Use:
        return "translate" if isinstance(self._generating_loss, DecoderLoss) else "continue"

    def usable_prompts(self, rows: Iterable[Any], to_fill: bool) -> Iterator[Any]:
        """A file's rows, with None for each that cannot be filled, or else generated from."""
        use = "fill" if to_fill else self._generating_use
        return usable_or_none(rows, self._predictor(self._longest, 1), use)

    def predict(self, texts: str | Iterable[Text], **typed: Any) -> Any:
        """Each text's label, number, list of tags or output text. A pair is a tuple in a list.

        With `output_prob`, each result is a dict that holds the label and its probabilities.
        """
        options = take_only(PredictOptions, typed)
        stand_in = (".", ".") if self.settings.get("has_pairs") else "."
        rows = one_for_each(
            _listed(texts), lambda each: self.stream_predict(each, options), stand_in
        )
        return _one_or_many(texts, rows if options.output_prob else (row["label"] for row in rows))

    def stream_predict(
        self, texts: Iterable[Text], options: PredictOptions
    ) -> Iterator[dict[str, Any]]:
        loss = self.predicting_loss
        predictor = self._predictor(
            options.seq_length or self._trained_length,
            options.batch_size,
            output_prob=options.output_prob,
            beam_size=options.beam_size,
            needs_pairs="text_b" in loss.input_columns and self.settings.get("has_pairs", False),
        )
        rows = loss.predict(texts, predictor)
        if self.settings.get("sigmoid_scores"):
            return ({"label": torch.tensor(row["label"]).sigmoid().item()} for row in rows)
        return rows

    def embed(self, texts: str | Iterable[Text], **typed: Any) -> np.ndarray:
        """A float32 matrix with one row for each text, or one vector for one text."""
        options = take_only(EmbedOptions, typed)
        vectors = one_for_each(_listed(texts), lambda each: self.stream_embed(each, options))
        matrix = np.fromiter(vectors, np.dtype((np.float32, self.embedding_size(options))))
        return matrix[0] if isinstance(texts, str) else matrix

    def embedding_size(self, options: EmbedOptions | None = None) -> int:
        embedder = embedder_for(self.file, options or EmbedOptions())
        return embedder.width(self.encoder.hidden_size, self.file.weights)

    def stream_embed(self, texts: Iterable[Text], options: EmbedOptions) -> Iterator[np.ndarray]:
        embedder = embedder_for(self.file, options)
        predictor = self._predictor(embedder.seq_length or self._longest, options.batch_size)
        return embed(texts, predictor, embedder, self.file.weights, bool(options.normalize))

    def export(self, output_path: str | os.PathLike[str], **typed: Any) -> Exported:
        """Writes a folder that transformers loads as it is."""
        return write_folder(
            self.file, take_only(ExportOptions, typed | {"output_path": output_path})
        )


def _listed(texts: str | Iterable[T]) -> Iterable[Any]:
    return [texts] if isinstance(texts, str) else texts


def _one_or_many(texts: object, results: Iterator[Any]) -> Any:
    listed = list(results)
    return listed[0] if isinstance(texts, str) else listed


def load(load_model_path: str | os.PathLike[str], **typed: Any) -> Model:
    """Opens a model. It imports the plugins that the caller names, and none from the file."""
    options = take_only(LoadOptions, typed | {"load_model_path": load_model_path})
    load_plugins(options.plugin)
    return Model(open_model(options.load_model_path), options.device_type(), options.precision)

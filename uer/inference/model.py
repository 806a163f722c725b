"""`uer.load`: a trained model, ready to use."""

import contextlib
import functools
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from uer.catalogue import only
from uer.data.dataset import Dataset
from uer.data.windows import LengthOptions
from uer.distributed.placement import DeviceOptions
from uer.distributed.world import World
from uer.errors import UerError
from uer.exporting import Exported, export_file
from uer.inference import prediction
from uer.inference.batching import prompts_of
from uer.inference.generation import generate
from uer.inference.mask_filling import Candidate, FillOptions, fill_masks
from uer.inference.prediction import EmbedOptions, PredictOptions, Text, framed_texts
from uer.interop.loading import open_model
from uer.kernels.memory import keeping_freed_memory
from uer.kernels.precision import autocast
from uer.kernels.products import LaidOut, reusing_weights
from uer.model.architecture import Architecture, choose_encoder
from uer.model.generation import DecoderLoss, GenerativeLoss
from uer.model.model_file import ModelFile
from uer.model.network import Network
from uer.model.search import GenerationOptions
from uer.nn.encoder import Encoder
from uer.nn.heads import MaskedTokenHead
from uer.plugins import PluginOptions, load_plugins
from uer.registry import ENCODERS
from uer.settings import Settings, option, values_of
from uer.targets.cls import RowLoss
from uer.targets.ner import NerLoss
from uer.training.budget import BatchOptions
from uer.training.compute import PrecisionOptions
from uer.training.evaluation import evaluate
from uer.training.reporting import read_metrics

T = TypeVar("T")
LONGEST_BY_DEFAULT = 512
# Kept between calls until a model hands out its modules, which may then change unseen.
_LAID_OUT = weakref.WeakKeyDictionary["Model", LaidOut]()


@dataclass
class LoadOptions(PluginOptions, PrecisionOptions, DeviceOptions):
    """Model"""

    load_model_path: str = option("out/model.bin", "a model or a checkpoint")


@dataclass
class EvaluationOptions:
    """Evaluation"""

    dataset_path: str = option("dataset.pt", "the dataset to score, all of it")
    batch_size: int | None = option(None, "by default as in training", minimum=1)
    seq_length: int | None = option(None, "by default as in training", minimum=5)


class Model:
    """Each method that takes texts takes one, or any iterable of them."""

    def __init__(self, file: ModelFile, device_type: str = "cpu", precision: str = "auto") -> None:
        self.file, self.settings, self.schema = file, file.settings, file.schema
        self.tokenizer = file.schema.tokenizer
        self.device = torch.device(device_type)
        self.precision = only(PrecisionOptions, {"precision": precision}).resolve(device_type)
        _LAID_OUT[self] = {}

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

    @property
    def encoder(self) -> Encoder:
        """A torch module from a Batch to hidden states. It needs no target's plugin."""
        _LAID_OUT.pop(self, None)
        return self._encoder

    @property
    def network(self) -> Network:
        """The encoder with its heads."""
        _LAID_OUT.pop(self, None)
        return self._network

    @functools.cached_property
    def _encoder(self) -> Encoder:
        name, options = choose_encoder(Settings(self.settings))
        with torch.random.fork_rng([]):
            encoder = ENCODERS[name](options, len(self.tokenizer))
        return self._with_weights(encoder, "encoder.")

    @functools.cached_property
    def _network(self) -> Network:
        if not self.file.has_targets:
            raise UerError(
                f"{self.file.name} has no head that can be used: its target is "
                f"{self.target}. If a plugin defines that, pass it as --plugin."
            )
        encoder = self._encoder
        with torch.random.fork_rng([]):
            network = Architecture(Settings(self.settings)).network(self.schema, encoder)
        return self._with_weights(network, "")

    def _with_weights(self, module: Any, prefix: str) -> Any:
        weights = self.file.weights.items()
        try:
            module.load_state_dict(
                {
                    k.removeprefix(prefix): v
                    for k, v in weights
                    if k.startswith(prefix or ("encoder.", "loss."))
                }
            )
        except RuntimeError as error:
            raise UerError(
                f"{self.file.name} does not fit its settings or plugin. {error}"
            ) from None
        return module.to(self.device).eval()

    @contextlib.contextmanager
    def inferring(self) -> Iterator[None]:
        with (
            torch.no_grad(),
            autocast(self.device, self.precision),
            keeping_freed_memory(hand_back=False),
            reusing_weights(_LAID_OUT[self]) if self in _LAID_OUT else contextlib.nullcontext(),
        ):
            yield

    def _part(self, kind: type | tuple[type, ...], purpose: str) -> Any:
        """The first of the network's modules that is of this kind."""
        found = next(
            (part for part in self._network.loss.modules() if isinstance(part, kind)), None
        )
        if found is None:
            raise UerError(
                f"{self.file.name} was trained with --target {self.target}, but {purpose}."
            )
        return found

    def evaluate(self, dataset_path: str | os.PathLike[str], **typed: Any) -> dict[str, Any]:
        """One line of metrics for a whole dataset, masked as held-out data is in training."""
        options = only(EvaluationOptions, typed | {"dataset_path": dataset_path})
        network = self._network
        changes = {name: value for name, value in vars(options).items() if value is not None}
        settings = Settings(self.settings | values_of(LengthOptions()) | changes)
        dataset = Dataset.open(options.dataset_path).read_as(self.schema, self.file.name)
        examples = Architecture(settings).examples(dataset, training=False)
        for note in examples.notes():
            warnings.warn(note, stacklevel=2)
        batch_size = settings.take(BatchOptions).batch_size
        with keeping_freed_memory():
            metrics = evaluate(
                network, examples, batch_size, self.precision, World(device=self.device)
            )
        return {
            "split": "valid",
            "step": self.file.step,
            "elapsed": round(self.file.elapsed, 3),
        } | metrics

    def fill_mask(self, texts: str | Iterable[str], **typed: Any) -> Any:
        """For each `[MASK]` in a text, the likeliest tokens with their probabilities."""
        return _one_or_many(texts, self.stream_fill_mask(_listed(texts), only(FillOptions, typed)))

    def stream_fill_mask(
        self, texts: Iterable[str], options: FillOptions
    ) -> Iterator[list[list[Candidate]]]:
        head = self._part(MaskedTokenHead, "filling masks needs bert or mlm")
        own = self._network.trainers[0]
        if any(isinstance(part, Encoder) for part in own.loss.modules()):
            raise UerError(
                f"The masked-token head of {self.file.name} belongs to a second network."
            )
        return fill_masks(self._encoder, head, self.tokenizer, texts, options, self.inferring)

    def generate(self, prompts: str | Iterable[str], **typed: Any) -> Any:
        """For a language model, each prompt continued; with a decoder, the text that it writes."""
        return _one_or_many(
            prompts, self.stream_generate(_listed(prompts), only(GenerationOptions, typed))
        )

    def stream_generate(self, prompts: Iterable[str], options: GenerationOptions) -> Iterator[str]:
        loss = self._part(
            GenerativeLoss, "generating needs lm, s2s or another target with a decoder"
        )
        examples = prompts_of(self.tokenizer, prompts, self._encoder.style.position_limit)
        return generate(self._encoder, loss, examples, options, self.inferring)

    def predict(self, texts: str | Iterable[Text], **typed: Any) -> Any:
        """Each text's label, number, list of tags or output text. A pair is a tuple in a list.

        With `output_prob`, each result is a dict that holds the label and its probabilities.
        """
        options = only(PredictOptions, typed)
        rows = self.stream_predict(_listed(texts), options)
        return _one_or_many(texts, rows if options.output_prob else (row["label"] for row in rows))

    def stream_predict(
        self, texts: Iterable[Text], options: PredictOptions
    ) -> Iterator[dict[str, Any]]:
        loss = self._part(
            (RowLoss, NerLoss, DecoderLoss), "predicting needs cls, regression, ner or s2s"
        )
        encoder = self._encoder
        trained = (
            self.settings.get("seq_length") or encoder.style.position_limit or LONGEST_BY_DEFAULT
        )
        length = options.length_for(encoder, trained)
        if isinstance(loss, NerLoss):
            return prediction.predict_tags(encoder, loss, texts, length, options, self.inferring)
        pairs = isinstance(loss, RowLoss) and self.settings.get("has_pairs", False)
        examples = framed_texts(self.tokenizer, texts, length, pairs)
        if isinstance(loss, RowLoss):
            return prediction.predict_rows(encoder, loss, examples, options, self.inferring)
        longest = self.settings.get("tgt_seq_length") or trained
        search = GenerationOptions(longest, options.beam_size, batch_size=options.batch_size)
        return (
            {"label": text} for text in generate(encoder, loss, examples, search, self.inferring)
        )

    def export(self, output_path: str | os.PathLike[str], **typed: Any) -> Exported:
        """Writes a folder that transformers loads as it is."""
        return export_file(self.file, output_path, **typed)

    def embed(self, texts: str | Iterable[Text], **typed: Any) -> np.ndarray:
        """A float32 matrix with one row for each text, or one vector for one text."""
        vectors = self.stream_embed(_listed(texts), only(EmbedOptions, typed))
        matrix = np.fromiter(vectors, np.dtype((np.float32, self._encoder.hidden_size)))
        return matrix[0] if isinstance(texts, str) else matrix

    def stream_embed(self, texts: Iterable[Text], options: EmbedOptions) -> Iterator[np.ndarray]:
        limit = self._encoder.style.position_limit or LONGEST_BY_DEFAULT
        examples = framed_texts(self.tokenizer, texts, options.length_for(self._encoder, limit))
        return prediction.embed(self._encoder, examples, options, self.inferring)


def _listed(texts: str | Iterable[T]) -> Iterable[Any]:
    return [texts] if isinstance(texts, str) else texts


def _one_or_many(texts: object, results: Iterator[Any]) -> Any:
    listed = list(results)
    return listed[0] if isinstance(texts, str) else listed


def load(load_model_path: str | os.PathLike[str], **typed: Any) -> Model:
    """Opens a model. It imports the plugins that the caller names, and none from the file."""
    options = only(LoadOptions, typed | {"load_model_path": load_model_path})
    load_plugins(options.plugin)
    return Model(open_model(options.load_model_path), options.device_type(), options.precision)

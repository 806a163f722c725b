"""A vector for each text, made in the model's own way except where flags say otherwise."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uer.data.batch import Batch
from uer.errors import UerError
from uer.inference.batching import BatchingPredictor
from uer.inference.options import EmbedOptions
from uer.model.model_file import ModelFile
from uer.model.predictor import Text
from uer.nn.embedder import NORMALIZE, Embedder


def embedder_for(file: ModelFile, options: EmbedOptions) -> Embedder:
    own = Embedder.of(file.settings)
    if own.obstacle and not options.pooling:
        raise UerError(
            f"{file.name} embeds with {own.obstacle}, which UER cannot express. "
            "To pool its encoder's states all the same, give --pooling."
        )
    if options.prompt_name and options.prompt_name not in own.prompts:
        raise UerError(
            f"{file.name} has no prompt named {options.prompt_name!r}; it has "
            f"{', '.join(own.prompts) or 'none'}. Give the text itself as --prompt."
        )
    changes: dict[str, Any] = {
        "poolings": [options.pooling] if options.pooling else own.poolings,
        "seq_length": options.seq_length or own.seq_length,
        "prompt_name": options.prompt_name or own.prompt_name,
    }
    if options.prompt is not None:
        changes |= {"prompts": {"typed": options.prompt}, "prompt_name": "typed"}
    if options.normalize is False and own.layers[-1:] == [NORMALIZE]:
        changes["layers"] = own.layers[:-1]
    return dataclasses.replace(own, **changes)


def embed(
    texts: Iterable[Text],
    predictor: BatchingPredictor,
    embedder: Embedder,
    weights: Mapping[str, Tensor],
    normalize: bool,
) -> Iterator[np.ndarray]:
    def cased(text: str) -> str:
        if not embedder.lower_case:
            return text
        return predictor.tokenizer.lower_cased(text, markers=predictor.reads_verbatim)

    def prompted(text: Text) -> list[str]:
        parts = [text] if isinstance(text, str) else text
        return [cased(part if index else prompt + part) for index, part in enumerate(parts)]

    def vectors(hidden: dict[str, Tensor], batch: Batch) -> np.ndarray:
        pooled = embedder.pool(hidden["text"], batch.layout, skipped).cpu()
        with torch.autocast("cpu", enabled=False):
            finished = embedder.finish(pooled, weights)
        return (F.normalize(finished) if normalize else finished).numpy()

    prompt, skipped = embedder.prompts.get(embedder.prompt_name or "", ""), 0
    if prompt and not embedder.pools_prompt:
        skipped = len(predictor.tokenizer.template.start) + len(
            predictor.encode([cased(prompt)])[0]
        )
    examples = predictor.frame(map(prompted, texts))
    return predictor.map((example.predict("text", 0) for example in examples), vectors)

"""The options of loading a model, and of its methods."""

from dataclasses import dataclass
from typing import Literal

from uer.distributed.placement import DeviceOptions
from uer.kernels.precision import PrecisionOptions
from uer.plugins import PluginOptions
from uer.settings import option


@dataclass
class LoadOptions(PluginOptions, PrecisionOptions, DeviceOptions):
    """Model"""

    load_model_path: str = option("out/model.bin", "a model or a checkpoint", names="file")


@dataclass
class EvaluationOptions:
    """Evaluation"""

    dataset_path: str = option("dataset.pt", "the dataset to score, all of it")
    batch_size: int | None = option(None, "by default as in training", minimum=1, maximum=2**17)
    seq_length: int | None = option(None, "by default as in training", minimum=5, maximum=2**22)


@dataclass
class ReadingOptions:
    batch_size: int = option(64, "the most texts in a batch", minimum=1, maximum=2**17)
    seq_length: int | None = option(
        None,
        "cut texts to this many tokens; by default the model's limit",
        minimum=5,
        maximum=2**22,
    )


@dataclass
class PredictOptions(ReadingOptions):
    """Prediction"""

    seq_length: int | None = option(
        None,
        "cut texts to this many tokens, or window them for ner; by default as in training",
        minimum=5,
        maximum=2**22,
    )
    output_prob: bool = option(False, "give each label's probability too, or each tag's")
    beam_size: int = option(1, "for s2s, search with so many hypotheses", minimum=1, maximum=2**10)


@dataclass
class EmbedOptions(ReadingOptions):
    """Embedding"""

    pooling: Literal["mean", "max", "first", "last"] = option(
        "mean", "from tokens' states to one vector"
    )
    normalize: bool = option(False, "scale each vector to length 1")


@dataclass
class FillOptions:
    """Filling"""

    top_k: int = option(5, "how many candidates to give for each mask", minimum=1, maximum=2**22)
    batch_size: int = option(64, "the most texts in a batch", minimum=1, maximum=2**17)

"""The options of loading a model, and of its methods."""

from dataclasses import dataclass
from typing import Literal

from uer.distributed.placement import DeviceOptions
from uer.errors import UerError
from uer.kernels.precision import PrecisionOptions
from uer.plugins import PluginOptions
from uer.settings import option


@dataclass
class LoadOptions(PluginOptions, PrecisionOptions, DeviceOptions):
    """Model"""

    load_model_path: str = option("out/model.bin", "a model or a checkpoint", names="file")


@dataclass
class EvaluationOptions:
    """Evaluation. What is not given follows the dataset's settings, and then the model's"""

    dataset_path: str = option("dataset.pt", "the dataset to score, all of it", names="file")
    target: list[str] = option([], "score only these of the model's targets")
    batch_size: int | None = option(None, "sequences in a batch", minimum=1, maximum=2**17)
    seq_length: int | None = option(None, "the most tokens in a sequence", minimum=5, maximum=2**22)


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
        "cut texts to this many tokens, or window them for ner; by default as in training, "
        "or a published model's limit",
        minimum=5,
        maximum=2**22,
    )
    output_prob: bool = option(False, "give each label's probability too, or each tag's")
    beam_size: int = option(1, "for s2s, search with so many hypotheses", minimum=1, maximum=2**10)


@dataclass
class EmbedOptions(ReadingOptions):
    """Embedding. What is not given follows the model's sentence-transformers settings"""

    pooling: Literal["mean", "max", "first", "last"] | None = option(
        None, "from tokens' states to one vector; without such settings, the mean"
    )
    normalize: bool | None = option(None, "scale each vector to length 1")
    prompt: str | None = option(None, "put this before each text")
    prompt_name: str | None = option(None, "or the model's prompt of this name")

    def __post_init__(self) -> None:
        if self.prompt is not None and self.prompt_name:
            raise UerError("Give --prompt or --prompt_name, not both.")


@dataclass
class FillOptions:
    """Filling"""

    top_k: int = option(5, "how many candidates to give for each mask", minimum=1, maximum=2**22)
    batch_size: int = option(64, "the most texts in a batch", minimum=1, maximum=2**17)

"""The files that sentence-transformers keeps beside a model, in both directions."""

import dataclasses
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from uer.errors import UerError
from uer.interop.huggingface import files
from uer.interop.huggingface.conventions import has_sigmoid_scores
from uer.interop.huggingface.family import Config
from uer.interop.huggingface.tokenizer_files import as_json
from uer.model.model_file import ModelFile
from uer.nn.embedder import ACTIVATIONS, EMBEDDER, NORMALIZE, Embedder
from uer.text.tokenizers.huggingface import folder_of

MODULES, READING, GENERAL = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
MODULE_FILES = re.compile(
    rf"{MODULES}|{READING}|{GENERAL}|\d+_(Pooling|Dense)(/config\.json|/model\.safetensors)?"
)
# Our name, then theirs as a mode and as an older switch, in the order in which switches join.
POOLINGS = [
    ("first", "cls", "cls_token"),
    ("max", "max", "max_tokens"),
    ("mean", "mean", "mean_tokens"),
    ("root_mean", "mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    ("weighted_mean", "weightedmean", "weightedmean_tokens"),
    ("last", "lasttoken", "lasttoken"),
]
# Keys that would change the vectors, each with the value that does not.
NEUTRAL = {
    "use_residual": False,
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}
NEUTRAL_READING = dict.fromkeys(
    ("tokenizer_args", "processor_kwargs", "processing_kwargs", "config_args", "config_kwargs")
) | {"transformer_task": "feature-extraction"}


class _Inexpressible(Exception):
    """Its text names the part."""


def with_modules(file: ModelFile) -> ModelFile:
    """A model that was just imported, with what its folder says about embedding and scoring."""
    folder = folder_of(file.name, MODULES, "sentence_*_config.json", GENERAL)
    settings, weights = dict(file.settings), dict[str, Tensor]()
    try:
        if settings["target"] == ["regression"]:
            configs = _read(folder / GENERAL), _read(folder / "config.json")
            settings["sigmoid_scores"] = has_sigmoid_scores(file.name, *configs)
        if len(_read(folder / MODULES)) > 1:
            embedder, weights = _read_modules(file, folder)
            settings["embedder"] = dataclasses.asdict(embedder)
    except _Inexpressible as part:  # The model still serves every other use.
        settings["embedder"] = dataclasses.asdict(Embedder(obstacle=str(part)))
    except (AttributeError, KeyError, OSError, RecursionError, TypeError, ValueError) as error:
        raise UerError(
            f"Cannot read the sentence-transformers files of {file.name} "
            f"({type(error).__name__}: {error}). Fetch them again."
        ) from None
    return dataclasses.replace(file, settings=settings, weights=file.weights | weights)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _read_modules(file: ModelFile, folder: Path) -> tuple[Embedder, dict[str, Tensor]]:
    listed = _read(folder / MODULES)
    for index, module in enumerate(listed):
        possible = (["Transformer"], ["Pooling"], ["Dense", NORMALIZE])[min(index, 2)]
        package, *_, kind = module["type"].split(".")
        path = PurePosixPath(module["path"])
        is_outside = path.is_absolute() or ".." in path.parts
        if package != "sentence_transformers" or kind not in possible or is_outside:
            raise _Inexpressible(f"the module {module['type']} in {module['path']!r}")
    folder = folder_of(file.name, *(f"{module['path']}/config.json" for module in listed[1:]))
    pooling = json.loads((folder / listed[1]["path"] / "config.json").read_bytes())
    layers, weights = [], {}
    for index, module in enumerate(listed[2:]):
        config = _require_neutral(_read(folder / module["path"] / "config.json"), NEUTRAL)
        if module["type"].endswith(NORMALIZE):
            layers.append(NORMALIZE)
            continue
        activation = config.get("activation_function", "torch.nn.Tanh")
        layers.append(activation.rpartition(".")[2])
        if not activation.startswith("torch.") or layers[-1] not in ACTIVATIONS:
            raise _Inexpressible(f"the activation_function {activation}")
        for name, tensor in files.read_weights(file.name, f"{module['path']}/").items():
            weights[f"{EMBEDDER}{index}.{name.removeprefix('linear.')}"] = tensor.float()
    reading = _read(min(folder.glob("sentence_*_config.json"), default=folder / READING))
    length = _require_neutral(reading, NEUTRAL_READING).get("max_seq_length")
    general = _read(folder / GENERAL)
    return Embedder(
        _poolings(pooling),
        layers,
        kept_width=general.get("truncate_dim"),
        seq_length=min(length or file.settings["published_limit"], file.settings["max_seq_length"]),
        lower_case=bool(reading.get("do_lower_case")),
        prompts={name: text or "" for name, text in (general.get("prompts") or {}).items()},
        prompt_name=general.get("default_prompt_name"),
        pools_prompt=pooling.get("include_prompt", True),
        similarity=general.get("similarity_fn_name"),
    ), weights


def _require_neutral(config: Config, neutral: Config) -> Config:
    for key, value in neutral.items():
        if config.get(key) and config[key] != value:
            raise _Inexpressible(f"{key} {config[key]!r}")
    return config


def _poolings(config: Config) -> list[str]:
    switched = [mode for _, mode, switch in POOLINGS if config.get(f"pooling_mode_{switch}")]
    modes = config.get("pooling_mode") or switched or "mean"
    ours = {mode: name for name, mode, _ in POOLINGS}
    try:
        return [ours[mode] for mode in ([modes] if isinstance(modes, str) else modes)]
    except KeyError as mode:
        raise _Inexpressible(f"the pooling_mode {mode}") from None


def module_files(file: ModelFile, hidden_size: int) -> dict[str, bytes]:
    """For an export, in the older spelling wherever that serves, since every version reads it."""
    own = Embedder.of(file.settings)
    if own == Embedder() or own.obstacle:
        return {}
    pooling: Config = {f"pooling_mode_{switch}": n in own.poolings for n, _, switch in POOLINGS}
    if _poolings(pooling) != own.poolings:
        modes = {name: mode for name, mode, _ in POOLINGS}
        pooling = {"pooling_mode": [modes[name] for name in own.poolings]}
    pooling |= {"word_embedding_dimension": hidden_size, "include_prompt": own.pools_prompt}
    kinds = ["Transformer", "Pooling", *(n if n == NORMALIZE else "Dense" for n in own.layers)]
    contents = {
        MODULES: [
            {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else ""}
            | {"type": f"sentence_transformers.models.{kind}"}
            for i, kind in enumerate(kinds)
        ],
        READING: {"max_seq_length": own.seq_length, "do_lower_case": own.lower_case},
        GENERAL: {"prompts": own.prompts, "default_prompt_name": own.prompt_name}
        | {"similarity_fn_name": own.similarity, "truncate_dim": own.kept_width},
        "1_Pooling/config.json": pooling,
    }
    written = {name: as_json(content) for name, content in contents.items()}
    for index, layer in enumerate(own.layers):
        written |= {} if layer == NORMALIZE else _dense_files(file, index, layer)
    return written


def _dense_files(file: ModelFile, index: int, activation: str) -> dict[str, bytes]:
    prefix, folder = f"{EMBEDDER}{index}.", f"{index + 2}_Dense"
    tensors = {k.replace(prefix, "linear."): w for k, w in file.weights.items() if prefix in k}
    config = dict(zip(("out_features", "in_features"), tensors["linear.weight"].shape, strict=True))
    function = f"{getattr(torch.nn, activation).__module__}.{activation}"
    form = {"bias": "linear.bias" in tensors, "activation_function": function}
    return {
        f"{folder}/config.json": as_json(config | form),
        f"{folder}/model.safetensors": safetensors.torch.save(tensors),
    }

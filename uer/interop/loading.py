"""Opens the model or tokenizer at a path that a user gave, whichever tool wrote it."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from uer import storage
from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.configs import ConfigOptions, read_config_path
from uer.interop.conversion import names_examples
from uer.interop.huggingface import files, modules
from uer.interop.huggingface.families import family_of
from uer.interop.huggingface.importing import config_for, import_model
from uer.interop.uerpy import checkpoints, flags
from uer.model.model_file import ModelFile
from uer.nn.options import TransformerOptions
from uer.settings import Origin, Settings
from uer.text.base import Tokenizer
from uer.text.choice import TokenizerChoice
from uer.text.tokenizers.huggingface import NoTokenizer


class Opened(NamedTuple):
    file: ModelFile
    used_flags: Collection[str] = ()
    """Those that supplied what the file lacks."""
    overruled_keys: Collection[str] = ()
    """The config keys that the file's tensors decide instead."""


def open_model(path: str) -> ModelFile:
    return open_model_with(path, Settings({})).file


def open_model_with(path: str, settings: Settings, dataset_paths: Sequence[str] = ()) -> Opened:
    """`settings` supply the config and the tokenizer of a model that comes without them."""
    if files.is_repository(path):
        return _open_repository(path, settings)
    tensors = files.read_state_dict(Path(path))
    if not tensors:
        return Opened(ModelFile.open(path))
    if checkpoints.is_checkpoint(tensors):
        return _open_uer_py(checkpoints.Checkpoint(path, tensors), settings, dataset_paths)
    return _open_state_dict(path, tensors, settings)


def open_schema(path: str) -> Schema:
    """The tokenizers of a dataset or a model."""
    if files.is_repository(path):
        return Schema(files.read_tokenizer(path))
    if files.read_state_dict(Path(path)):
        return Schema(files.read_tokenizer(str(Path(path).parent)))
    return Schema.from_state(storage.load(path, "dataset", "model", "checkpoint"))


def flagged_tokenizer(settings: Settings) -> Tokenizer | None:
    """The tokenizer that the settings name, unless it would first have to be learned."""
    if path := settings.given.get("tokenizer_from"):
        return open_schema(str(path)).tokenizer.without_added()
    choice = TokenizerChoice.of(settings)
    return choice.build(()) if choice.files else None


def tokenizer_flags(settings: Settings) -> set[str]:
    """The flags that `flagged_tokenizer` reads."""
    is_copied = settings.given.get("tokenizer_from")
    return {"tokenizer_from"} if is_copied else TokenizerChoice.of(settings).flags


def _open_repository(name: str, settings: Settings) -> Opened:
    config = files.read_config(name)
    # Weights are the large download, so all that can be refused without them comes first.
    family_of(config, name).options_of(config, name)
    try:
        # If it has a tokenizer, the flags describe the corpus's, which may extend that one.
        tokenizer, used = files.read_tokenizer(name), set()
    except NoTokenizer:
        if not (flagged := flagged_tokenizer(settings)):
            raise
        tokenizer, used = flagged, tokenizer_flags(settings)
    tokenizer_config, weights = files.tokenizer_config_of(name), files.read_weights(name)
    generation = files.read_generation_config(name)
    file = import_model(name, config, weights, tokenizer, tokenizer_config, not used, generation)
    return Opened(modules.with_modules(file), used)


def _open_state_dict(path: str, tensors: dict[str, Tensor], settings: Settings) -> Opened:
    config = _config_of_weights(path, settings)
    if config is None:
        raise UerError(f"{path} holds weights but no settings. Give its config as --config_path.")
    if not files.is_config(config):
        options = settings.with_layer(Origin.CONFIG, config).take(TransformerOptions)
        config = config_for(options, tensors, path)
    flagged = flagged_tokenizer(settings)
    folder = str(Path(path).parent)
    tokenizer = flagged or files.read_tokenizer(folder)
    tokenizer_config = {} if flagged else files.tokenizer_config_of(folder)
    generation = None if flagged else files.read_generation_config(folder)
    file = import_model(path, config, tensors, tokenizer, tokenizer_config, not flagged, generation)
    return Opened(file, tokenizer_flags(settings))


def _open_uer_py(
    checkpoint: checkpoints.Checkpoint, settings: Settings, dataset_paths: Sequence[str]
) -> Opened:
    config = settings[Origin.CONFIG] or _config_of_weights(checkpoint.name, settings) or {}
    described, _ = flags.translate(Settings({}).with_layer(Origin.CONFIG, config), ours=["encoder"])
    described = described.without(Origin.CONFIG, checkpoints.DECIDED_BY_TENSORS)
    described = described.with_layer(Origin.TYPED, settings[Origin.TYPED])
    tokenizer = flagged_tokenizer(settings) or files.read_tokenizer(
        str(Path(checkpoint.name).parent)
    )
    # A vocabulary does not say how text is split, but a dataset that was made with it does.
    for path in dataset_paths[:1]:
        if not names_examples(path):
            with contextlib.suppress(UerError):
                own = open_schema(path).tokenizer.without_added()
                tokenizer = own if own.has_vocabulary_of(tokenizer) else tokenizer
    file = checkpoint.model_file(described, tokenizer)
    return Opened(file, tokenizer_flags(settings), checkpoints.DECIDED_BY_TENSORS)


def _config_of_weights(path: str, settings: Settings) -> dict[str, Any] | None:
    """That of `--config_path`, or else the one beside a file of bare weights."""
    beside = Path(path).with_name("config.json")
    name = settings.take(ConfigOptions).config_path or (beside.is_file() and str(beside))
    return read_config_path(name) if name else None

"""Opens the model or tokenizer at a path that a user gave, whichever tool wrote it."""

from pathlib import Path

from torch import Tensor

from uer.catalogue import ConfigOptions, read_config_path
from uer.config import Settings
from uer.data import storage
from uer.data.schema import Schema
from uer.errors import UerError
from uer.interop.huggingface import files
from uer.interop.huggingface.families import family_of
from uer.interop.huggingface.importing import config_for, import_model
from uer.nn.options import TransformerOptions
from uer.text.base import Tokenizer
from uer.text.choice import TokenizerChoice
from uer.text.tokenizers.huggingface import NoTokenizer
from uer.training.model_file import ModelFile


def open_model(path: str, settings: Settings | None = None) -> ModelFile:
    """`settings` supply the config and the tokenizer of a model that comes without them."""
    settings = settings or Settings({})
    if files.is_repository(path):
        return _open_repository(path, settings)
    if tensors := files.read_state_dict(Path(path)):
        return _open_state_dict(path, tensors, settings)
    return ModelFile.open(path)


def open_schema(path: str) -> Schema:
    """The tokenizers of a dataset or a model."""
    if files.is_repository(path):
        return Schema(files.read_tokenizer(path))
    if files.read_state_dict(Path(path)):
        return Schema(files.read_tokenizer(str(Path(path).parent)))
    return Schema.from_state(storage.load(path, "dataset", "model", "checkpoint"))


def _open_repository(name: str, settings: Settings) -> ModelFile:
    config = files.read_config(name)
    # Weights are the large download, so all that can be refused without them comes first.
    family_of(config, name).options_of(config, name)
    try:
        # With a tokenizer of its own, the flags describe the corpus's, which may extend it.
        tokenizer, is_own = files.read_tokenizer(name), True
    except NoTokenizer:
        if not (flagged := _flagged_tokenizer(settings)):
            raise
        tokenizer, is_own = flagged, False
    return import_model(name, config, files.read_weights(name), tokenizer, padded=is_own)


def _open_state_dict(path: str, tensors: dict[str, Tensor], settings: Settings) -> ModelFile:
    """A file of named tensors and nothing else. Their names tell which tool wrote it."""
    if any(name.startswith("embedding.") for name in tensors):
        raise UerError(f"{path} is a UER-py checkpoint, which this version cannot read.")
    folder = Path(path).parent
    if config_path := settings.take(ConfigOptions).config_path:
        config = read_config_path(config_path)
    elif (folder / "config.json").is_file():
        config = files.read_config(str(folder))
    else:
        raise UerError(f"{path} holds weights but no settings. Give its config as --config_path.")
    if not files.is_config(config):
        config = config_for(
            Settings(settings.typed, config).take(TransformerOptions), tensors, path
        )
    flagged = _flagged_tokenizer(settings)
    tokenizer = flagged or files.read_tokenizer(str(folder))
    return import_model(path, config, tensors, tokenizer, padded=not flagged)


def _flagged_tokenizer(settings: Settings) -> Tokenizer | None:
    """The tokenizer that the settings name, if they name a finished one."""
    if path := (settings.config | settings.typed).get("tokenizer_from"):
        settings.taken.add("tokenizer_from")
        return open_schema(str(path)).tokenizer.without_added()
    choice = TokenizerChoice.of(settings)
    has_file = any(name.endswith("_path") and path for name, path in vars(choice.options).items())
    return choice.build(()) if has_file else None

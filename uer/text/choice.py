"""Chooses a tokenizer from the settings and builds it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from uer.errors import UerError
from uer.registry import TOKENIZERS
from uer.settings import Origin, Settings, given_names, names_of, option, values_of
from uer.text.base import Tokenizer
from uer.text.vocabulary import VocabularyOptions, recorded_settings

IMPLIED_BY = {
    "spm_model_path": "sentencepiece",
    "tokenizer_path": "huggingface",
    "merges_path": "bpe",
}


@dataclass
class TokenizerOptions:
    """Tokenizer"""

    tokenizer: str | None = option(
        None, "bert (WordPiece), char, space, bpe, sentencepiece or huggingface; by default bert, "
        "or the one whose path is given"
    )  # fmt: skip


@dataclass
class TargetTokenizerOptions:
    """A vocabulary of its own for the target side of a parallel corpus"""

    tgt_tokenizer: str | None = option(None, "as --tokenizer")
    tgt_vocab_path: str | None = option(None, "as --vocab_path", names="file")
    tgt_vocab_size: int | None = option(None, "as --vocab_size", minimum=16, maximum=2**22)
    tgt_spm_model_path: str | None = option(None, "as --spm_model_path", names="file")
    tgt_tokenizer_path: str | None = option(None, "as --tokenizer_path", names="file")
    tgt_do_lower_case: bool | None = option(None, "as --do_lower_case")


@dataclass(frozen=True)
class TokenizerChoice:
    """A registered tokenizer with its options, before any file or corpus is read."""

    name: str
    options: Any

    @classmethod
    def of(cls, settings: Settings) -> "TokenizerChoice":
        given = settings.given
        if path := settings.take(VocabularyOptions).vocab_path if "vocab_path" in given else None:
            settings = settings.extended(Origin.FOREIGN_CONFIG, recorded_settings(path))
        implied = next((name for flag, name in IMPLIED_BY.items() if given.get(flag)), "bert")
        name = settings.take(TokenizerOptions).tokenizer or implied
        return cls(name, settings.take(TOKENIZERS[name].Options))

    @classmethod
    def of_target(cls, settings: Settings) -> "TokenizerChoice | None":
        """The choice of the `--tgt_` flags, if any is given."""
        values = values_of(settings.take(TargetTokenizerOptions))
        given = {k.removeprefix("tgt_"): v for k, v in values.items() if v is not None}
        if not given:
            return None
        choice = cls.of(Settings(given))
        if unused := given.keys() - choice.flags:
            raise UerError(f"--tgt_{unused.pop()} does not apply to the {choice.name} tokenizer.")
        return choice

    @property
    def flags(self) -> set[str]:
        return names_of([TokenizerOptions, type(self.options)])

    @property
    def files(self) -> list[str]:
        """Those that it reads. Without any, it learns its vocabulary from the corpus."""
        return list(given_names(self.options, "file").values())

    @staticmethod
    def is_given(values: Mapping[str, Any]) -> bool:
        classes = [TokenizerOptions, *(tokenizer.Options for tokenizer in TOKENIZERS.values())]
        return not names_of(classes).isdisjoint(values)

    def build(self, sample: Iterable[str]) -> Tokenizer:
        state = TOKENIZERS[self.name].build_state(self.options, sample)
        return Tokenizer.from_state({"name": self.name} | state)

"""SentencePiece models."""

import base64
import functools
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from uer.errors import UerError
from uer.registry import register_tokenizer
from uer.settings import option
from uer.text.base import SPECIAL_TOKENS, Encoded, Tokenizer
from uer.text.library import marked_piece_bytes
from uer.text.tokenizers.huggingface import USUAL_SPELLINGS
from uer.text.vocabulary import default_size


@dataclass
class SentencePieceOptions:
    spm_model_path: str | None = option(None, "a SentencePiece model", names="file")
    vocab_size: int | None = option(
        None, "learn a model of at most this size", minimum=16, maximum=2**22
    )

    def __post_init__(self) -> None:
        if self.spm_model_path and self.vocab_size:
            raise UerError("Give --spm_model_path or --vocab_size, not both.")


@register_tokenizer("sentencepiece")
class SentencePieceTokenizer(Tokenizer):
    """Special tokens that the model lacks take the ids after its last."""

    Options = SentencePieceOptions

    @classmethod
    def build_state(cls, options: SentencePieceOptions, sample: Iterable[str]) -> dict[str, Any]:
        path = options.spm_model_path
        try:
            model = Path(path).read_bytes() if path else _learn(list(sample), options.vocab_size)
            pieces = _pieces(sentencepiece.SentencePieceProcessor(model_proto=model))
        except (OSError, RuntimeError) as error:
            problem = f"{path} is not a SentencePiece model" if path else "Cannot learn a model"
            raise UerError(f"{problem}: {str(error).rpartition('] ')[2]}") from None
        special, appended = {}, []
        for role, spellings in USUAL_SPELLINGS.items():
            token = next((each for each in spellings if each in pieces), SPECIAL_TOKENS[role])
            if token not in pieces:
                appended.append(token)
            special[role] = (pieces + appended).index(token)
        return {"model": base64.b64encode(model).decode(), "appended": appended, "special": special}

    @property
    def model(self) -> bytes:
        return base64.b64decode(self.state["model"])

    @functools.cached_property
    def processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model)

    def own_pieces(self) -> list[str]:
        return _pieces(self.processor) + self.state["appended"]

    @functools.cached_property
    def _opens_word(self) -> np.ndarray:
        return np.array([piece.startswith("▁") for piece in self.pieces])

    def tokenize(self, lines: Sequence[str]) -> Encoded:
        ids, _, lengths = Encoded.of(self.processor.encode(list(lines)), ())
        starts = self._opens_word[ids]
        starts[(lengths.cumsum() - lengths)[lengths > 0]] = True
        return Encoded(ids, starts, lengths)

    def detokenize(self, ids: list[int]) -> str:
        return self.processor.decode(ids)

    def piece_bytes(self) -> list[bytes]:
        return [marked_piece_bytes(piece) for piece in self.pieces]


def _pieces(processor: sentencepiece.SentencePieceProcessor) -> list[str]:
    return processor.id_to_piece(list(range(len(processor))))


def _learn(lines: list[str], size: int | None) -> bytes:
    model = io.BytesIO()
    # The trainer skips lines of more than 4,192 bytes.
    short = (line[at : at + 1000] for line in lines for at in range(0, len(line), 1000))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=short,
        model_writer=model,
        vocab_size=size or max(default_size(lines), 2 * len(set().union(*lines))),
        hard_vocab_limit=False,
        control_symbols=["<pad>", "<mask>"],
        num_threads=4,  # The result depends on this, so it must not follow the machine.
        minloglevel=2,
    )
    return model.getvalue()

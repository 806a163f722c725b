"""What a model keeps of the published one that it came from, however long it is trained on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from uer.errors import UerError
from uer.interop.huggingface.family import Config
from uer.text.base import Tokenizer
from uer.text.template import Decoding
from uer.text.tokenizers.huggingface import is_hub_name

# Keys of a generation config that are flags of ours too.
FOLLOWED = ("repetition_penalty", "no_repeat_ngram_size", "min_new_tokens")
# Those that would change even a greedy text, with the value that does not.
NEUTRAL = {"encoder_repetition_penalty": 1, "guidance_scale": 1} | dict.fromkeys(
    (
        "bad_words_ids", "begin_suppress_tokens", "encoder_no_repeat_ngram_size",
        "exponential_decay_length_penalty", "force_words_ids", "forced_decoder_ids",
        "sequence_bias", "stop_strings", "suppress_tokens", "token_healing", "watermarking_config",
    )
)  # fmt: skip
# Older models keep these in config.json, and have no generation config.
IN_OLD_CONFIGS = (
    *FOLLOWED, *NEUTRAL, "min_length", "max_length", "num_beams", "length_penalty",
    "early_stopping", "do_sample", "temperature", "top_k", "top_p",
)  # fmt: skip


@dataclass(frozen=True)
class Published:
    """A model's settings hold its values as `published`. Tokens are spelled, as ids may move."""

    name: str = ""
    is_on_hub: bool = False
    token_ids: Config = field(default_factory=dict)
    """Those of its config.json."""
    generation: Config = field(default_factory=dict)
    tokenizer: Config = field(default_factory=dict)
    """Its chat template, padding side and special tokens."""
    has_decoder: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings.get("published") or {})

    @classmethod
    def read(
        cls,
        name: str,
        config: Config,
        generation: Config | None,
        tokenizer_config: Config,
        tokenizer: Tokenizer,
        has_decoder: bool,
    ) -> Self:
        token_ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
        if generation is None:
            old = {key: config[key] for key in IN_OLD_CONFIGS if key in config}
            generation = {key: v for key, v in (token_ids | old).items() if v is not None}
        pieces = dict(enumerate(tokenizer.pieces))
        kept = {
            key: _content(value)
            for key, value in tokenizer_config.items()
            if key in ("chat_template", "padding_side")
            or (key.endswith("_token") and not isinstance(value, bool))
        }
        if str(tokenizer_config.get("tokenizer_class")).startswith("Llama"):
            kept.setdefault("padding_side", "left")  # That class's default.
        return cls(
            name if is_hub_name(name) else Path(name).resolve().name,
            is_hub_name(name),
            _with_tokens(token_ids, pieces.get),
            _with_tokens(generation, pieces.get),
            kept,
            has_decoder,
        )

    def config_ids(self, tokenizer: Tokenizer) -> Config:
        return _with_tokens(self.token_ids, tokenizer.piece_ids.get)

    def generation_config(self, tokenizer: Tokenizer) -> Config:
        """The source's, completed with the start and the end that training teaches."""
        config = _with_tokens(self.generation, tokenizer.piece_ids.get)
        ends = list(tokenizer.decoding.ends)
        if set(_listed(config.get("eos_token_id"))) != set(ends):
            config["eos_token_id"] = ends if len(ends) > 1 else ends[0]
        return config

    def decoding(self, tokenizer: Tokenizer, has_decoder: bool) -> Decoding:
        stated = _with_tokens(self.generation, tokenizer.piece_ids.get)
        ends = tuple(dict.fromkeys([tokenizer.id("sep"), *_listed(stated.get("eos_token_id"))]))
        forces_end = stated.get("forced_eos_token_id") is not None
        if not has_decoder:
            return Decoding(tokenizer.decoding.start, ends, forces_end=forces_end)
        key = "decoder_start_token_id"
        first = _listed(stated.get(key)) or _listed(self.config_ids(tokenizer).get(key))
        if len(first) != 1:
            raise UerError(f"{self.name} needs one {key} that its tokenizer has.")
        # A target text has the tokenizer's start marker, unless the decoder starts from that.
        forced = _listed(stated.get("forced_bos_token_id"))
        marker = forced or [each for each in tokenizer.template.start if each not in first]
        return Decoding((*first, *marker), ends, bool(forced), forces_end)

    def generation_defaults(self, has_decoder: bool) -> dict[str, Any]:
        """Its limits on what may be written. How to search among the rest is the user's choice."""
        neutral = NEUTRAL | ({} if has_decoder else {"min_length": 1, "forced_bos_token_id": None})
        for key, value in neutral.items():
            if self.generation.get(key) and self.generation[key] != value:
                raise UerError(
                    f"The generation config of {self.name} has {key} {self.generation[key]!r}, "
                    "which UER cannot follow. Use a copy of the model without that key."
                )
        # Their min_length counts the decoder's first input.
        defaults = {"min_new_tokens": max((self.generation.get("min_length") or 0) - 1, 0)}
        return defaults | {
            key: self.generation[key] for key in FOLLOWED if self.generation.get(key)
        }


def _content(token: Any) -> Any:
    return token.get("content", token) if isinstance(token, dict) else token


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _with_tokens(config: Config, convert: Callable[[Any], Any]) -> Config:
    """From ids to their spellings or back. Tokens that the tokenizer lacks are dropped."""

    def converted(value: Any) -> Any:
        if not isinstance(value, list):
            return convert(value)
        return [each for each in map(convert, value) if each is not None]

    return {k: converted(v) if k.endswith("_token_id") else v for k, v in config.items()}

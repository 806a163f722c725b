"""How a published model reads a text at home: its template, its limit and its scores."""

from typing import Any

from uer.errors import UerError
from uer.interop.huggingface.family import Config, Family
from uer.nn.options import TransformerOptions
from uer.text.base import Tokenizer
from uer.text.template import Template

SIGMOID_CONFIG = {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}}


def template_of(
    name: str,
    tokenizer: Tokenizer,
    tokenizer_config: Config,
    family: Family,
    options: TransformerOptions,
) -> Template:
    own, plain = tokenizer.own_template(), tokenizer.plain_template
    if own is None:
        raise UerError(
            f"The tokenizer of {name} has a post_processor that UER cannot express. It may put "
            "one marker at each end of a text or a pair, and any between the two."
        )
    if not own.markers(2):
        # A bare vocabulary states nothing, so transformers' class for the family decides.
        if options.mask != "causal":
            return plain._replace(between=plain.between * family.pair_separators)
        start = plain.start if tokenizer_config.get("add_bos_token") else ()
        end = plain.end if tokenizer_config.get("add_eos_token") else ()
        return Template(start, end + start, end)
    if "token_type_ids" not in tokenizer_config.get("model_input_names", ["token_type_ids"]):
        own = own._replace(second_segment=0)
    # With one segment vector the number means nothing to the model, but a prefix mask needs it.
    return own if options.segments_num > 1 else own._replace(second_segment=1)


def reading_settings(
    name: str, config: Config, tokenizer_config: Config, options: TransformerOptions
) -> dict[str, Any]:
    if tokenizer_config.get("truncation_side") == "left" and options.mask != "causal":
        raise UerError(f"{name} has truncation_side 'left', but UER cuts a text at its end.")
    stated = tokenizer_config.get("model_max_length")
    limit = min(options.max_seq_length, stated if isinstance(stated, int) else 2**31)
    settings = {"published_limit": limit, "seq_length": limit}
    return settings | {"reads_verbatim": not tokenizer_config.get("split_special_tokens")}


def has_sigmoid_scores(name: str, *configs: Config) -> bool:
    """Whether a cross-encoder names that activation. Without any, its score is the logit."""
    keys = ("activation_fn", "sbert_ce_default_activation_function")
    places = (each for c in configs for each in (c, c.get("sentence_transformers") or {}))
    named = next((place[key] for place in places for key in keys if place.get(key)), ".Identity")
    if not str(named).endswith((".Identity", ".Sigmoid")):
        raise UerError(f"{name} scores with the activation_fn {named}, which UER cannot express.")
    return named.endswith(".Sigmoid")

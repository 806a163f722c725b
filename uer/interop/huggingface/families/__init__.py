"""The families, each a setting of the one transformer with one table of names."""

from uer.errors import UerError
from uer.interop.huggingface.families.causal import Gpt2, Llama, Mistral, Qwen2, Qwen3
from uer.interop.huggingface.families.encoder_decoders import T5, Bart
from uer.interop.huggingface.families.encoders import (
    Albert,
    Bert,
    DistilBert,
    Electra,
    ModernBert,
    Roberta,
    XlmRoberta,
)
from uer.interop.huggingface.family import Config, Family

# Of several that express a model equally well, an export takes the first.
FAMILIES = {
    family.name: family()
    for family in (
        *(Bert, Roberta, XlmRoberta, Albert, DistilBert, Electra, ModernBert),
        *(Gpt2, Llama, Mistral, Qwen2, Qwen3, Bart, T5),
    )
}


def family_of(config: Config, source: str) -> Family:
    # Google's own bert_config.json, and the first conversions of it, name no type.
    name = config.get("model_type", "bert" if "num_hidden_layers" in config else None)
    if name not in FAMILIES:
        raise UerError(f"{source} has model_type {name!r}, but UER reads {', '.join(FAMILIES)}.")
    return FAMILIES[name]

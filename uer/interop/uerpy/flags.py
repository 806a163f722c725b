"""Turns UER-py's flags and config keys into ours."""

from collections.abc import Collection, Mapping
from typing import Any

from uer.errors import UerError, suggestion
from uer.registry import ENCODERS, OPTIMIZERS, TARGETS, TOKENIZERS, Registry
from uer.settings import Origin, Settings, names_of

AFRESH = "masks and pairs are drawn while training"
LOGS = "the log is train.log, in the .logs folder beside the model"
NONE = "Nothing replaces it."
CHARACTERS = "The nearest is --tokenizer char."
ORDER = "For sentence order, use --plugin examples/sop.py --target mlm sop."

# Each with the reason. A name that the command itself has, as pretrain has --seed, stays.
NEEDLESS = {
    "dup_factor": AFRESH,
    "dynamic_masking": AFRESH,
    "seed": AFRESH,
    "docs_buffer_size": "a random second half may come from any document",
    "instances_buffer_size": "the whole dataset is shuffled",
    "labels_num": "the labels are counted in the data",
    "factorized_embedding_parameterization": "an --emb_size of its own implies it",
    "share_embedding": "sides that share a vocabulary share their embeddings",
    "tgt_embedding": "the decoder's embedding follows the encoder's",
    "log_path": LOGS,
    "log_level": LOGS,
    "log_file_level": LOGS,
}
# Each with what to do instead. Those that are switched off do no harm.
ABSENT = {
    "deep_init": "The nearest is --init modern.",
    "has_residual_attention": NONE,
    "label_smoothing": NONE,
    "lr_decay": "The decay spans all of the run after --warmup.",
    "prefix_lm_loss": NONE,
    "sentence_selection_strategy": NONE,
    "sub_layers_num": CHARACTERS,
    "sub_vocab_path": CHARACTERS,
    "subencoder": CHARACTERS,
    "tgt_merges_path": "Use --tgt_tokenizer_path.",
}
# For each value, our settings or else what to do instead.
Meanings = dict[str, dict[str, Any] | str]
THEIR_CHOICES: dict[str, Meanings] = {
    "data_processor": {
        **{name: {"target": [name]} for name in ("bert", "mlm", "lm", "bilm", "cls")},
        "mt": {"target": ["s2s"]},
        "cls_mlm": {"target": ["cls", "mlm"]},
        "albert": {"target": ["bert"]},
        "t5": "Use --plugin examples/span_corruption.py --target span_corruption.",
        **dict.fromkeys(("bart", "gsg", "prefixlm"), "The nearest is --target s2s."),
    },
    "embedding": {  # The parts in alphabetical order.
        "pos seg word": {"segments_num": 2},
        "seg sinusoidalpos word": {"segments_num": 2},
        "seg word": {"segments_num": 2},
        "pos word": {"segments_num": 0},
        "sinusoidalpos word": {"segments_num": 0},
        "word": {"segments_num": 0},
        "dual": NONE,
    },
    "layernorm": {"normal": {}, "t5": {"layernorm_kind": "rms"}},
    "relative_position_embedding": {
        "false": {},
        "true": {"position_embedding": "relative_buckets", "relative_distance": 128},
    },
    "subword_type": {"none": {}, "char": CHARACTERS},
}
# Their values for flags that we have too.
SHARED_CHOICES: dict[str, Meanings] = {
    "target": {"mlm sp": {"target": ["bert"]}, "sp": {"target": ["nsp"]}},
    "encoder": {
        **dict.fromkeys(("rnn", "rcnn", "crnn"), "The nearest is --encoder gru."),
        **dict.fromkeys(("birnn", "bigru"), "The nearest is --encoder gru --bidirectional."),
        "cnn": "The nearest is --encoder gatedcnn.",
        "attn": "The nearest is --encoder transformer.",
        "dual": NONE,
    },
    "scheduler": {
        "constant_with_warmup": {"scheduler": "constant"},
        "cosine_with_restarts": "The nearest is --scheduler cosine.",
        "tri_stage": "The nearest is --scheduler linear.",
    },
    "optimizer": {"adafactor": "To save memory, use --sharding optimizer."},
    "tokenizer": {"xlmroberta": "Use --tokenizer_path FacebookAI/xlm-roberta-base."},
    "hidden_act": {"linear": NONE},
    "pooling": {"max": "The nearest is --pooling mean."},
}
REGISTERED: dict[str, Registry] = {
    "target": TARGETS,
    "encoder": ENCODERS,
    "optimizer": OPTIMIZERS,
    "tokenizer": TOKENIZERS,
}
# UER-py takes these with any encoder.
SIZES = ("heads_num", "feedforward_size", "kernel_size", "block_size")


def their_names(ours: Collection[str]) -> list[str]:
    """The further names that a command with our names takes, if it is one that UER-py had."""
    had = "target" in ours and "corpus_path" in ours
    return [name for name in (*NEEDLESS, *THEIR_CHOICES, *ABSENT) if had and name not in ours]


def translate(settings: Settings, ours: Collection[str]) -> tuple[Settings, list[str]]:
    """The settings in our words, and notices. A name among `ours`, as a plugin's is, stays."""
    given = {name: _spelled(value) for name, value in settings.given.items()}
    typed, config = dict(settings[Origin.TYPED]), settings[Origin.CONFIG]
    notices = _approximations(given, ours)
    notices += [
        f"--{name} is not needed: {reason}."
        for name, reason in NEEDLESS.items()
        if name in typed and name not in ours
    ]
    for origin in (Origin.TYPED, Origin.STAGE, Origin.CONFIG):
        if layer := settings[origin]:
            is_typed = origin is Origin.TYPED
            where, overridden = ("", {}) if is_typed else (" in the config file", typed)
            settings = settings.with_layer(
                origin, _translated(layer, given, ours, overridden, where)
            )
    if (
        "data_processor" in config
        and "data_processor" not in ours
        and "target" in settings[Origin.CONFIG]
    ):
        # The same file serves their fine-tuning, where its target means nothing.
        target = {"target": settings[Origin.CONFIG]["target"]}
        settings = settings.without(Origin.CONFIG, target).extended(Origin.FOREIGN_CONFIG, target)
    encoder, needless = str(typed.get("encoder")), _needless_sizes(typed, ours)
    notices += [
        f"--{name} is not needed: the {encoder} encoder has no such size." for name in needless
    ]
    return settings.without(Origin.TYPED, needless), notices


def _translated(
    values: Mapping[str, Any],
    given: Mapping[str, str],
    ours: Collection[str],
    overridden: Collection[str],
    where: str,
) -> dict[str, Any]:
    """One layer. A value that a typed flag has `overridden` is dropped without being judged."""
    layer = dict(values)
    for name in values:
        if name in (*NEEDLESS, *THEIR_CHOICES, *ABSENT) and name not in ours:
            value = layer.pop(name)
            if name not in overridden:
                layer = _meaning(name, value, where) | layer
    for name in SHARED_CHOICES.keys() & layer.keys():
        if name not in overridden and _is_theirs(name, layer[name]):
            layer |= _meaning(name, layer[name], where)
    # Their translation model is a language model with a decoder.
    if given.get("data_processor") == "mt" and _spelled(layer.get("target")) == "lm":
        layer["target"] = ["s2s"]
    # Their bert tokenizer runs SentencePiece if it is given a model.
    for side in ("", "tgt_"):
        if layer.get(f"{side}tokenizer") == "bert" and f"{side}spm_model_path" in given:
            del layer[f"{side}tokenizer"]
    return layer


def _spelled(value: Any) -> str:
    value = str(value).lower() if isinstance(value, bool) else value
    return " ".join(sorted(map(str, value if isinstance(value, list | tuple) else [value])))


def _is_theirs(name: str, value: Any) -> bool:
    words = _spelled(value)
    is_registered = name in REGISTERED and all(w in REGISTERED[name] for w in words.split())
    return words in SHARED_CHOICES[name] and not is_registered


def _meaning(name: str, value: Any, where: str) -> dict[str, Any]:
    words = _spelled(value)
    if name in NEEDLESS or (name in ABSENT and words.lower() in ("false", "none", "0", "0.0")):
        return {}
    if name in ABSENT:
        raise UerError(f"UER-py's --{name}{where} does not exist here. {ABSENT[name]}")
    meanings = (THEIR_CHOICES | SHARED_CHOICES)[name]
    if words not in meanings:
        raise UerError(f"Unknown --{name} {words!r}{where}.{suggestion(words, meanings)}")
    if isinstance(meaning := meanings[words], str):
        raise UerError(f"UER-py's --{name} {words}{where} does not exist here. {meaning}")
    return meaning


def _approximations(given: dict[str, str], ours: Collection[str]) -> list[str]:
    """Notices for what is accepted, but does not give quite what it gave."""
    notices, embedding = [], given.get("embedding", "pos").split()
    if given.get("data_processor") == "albert":
        if "encoder" not in ours:
            raise UerError(f"UER-py's --data_processor albert does not exist here. {ORDER}")
        if given.get("target", "mlm sp") == "mlm sp":
            notices.append(f"Pairs that are drawn from text teach the next sentence. {ORDER}")
    is_transformer = given.get("encoder", "transformer") in ("transformer", "bert", "gpt")
    has_positions = "pos" in embedding or given.get("relative_position_embedding") == "true"
    if "embedding" not in ours and is_transformer and not has_positions:
        notices.append(
            f"--embedding {given['embedding']}: positions follow --position_embedding instead, "
            "and are learned by default."
        )
    return notices


def _needless_sizes(typed: Mapping[str, Any], ours: Collection[str]) -> list[str]:
    encoder = str(typed.get("encoder"))
    if "encoder" not in ours or encoder not in ENCODERS:
        return []
    own = names_of([ENCODERS[encoder].Options])
    return [name for name in SIZES if name in typed and name not in own]

"""From a ModelFile to a Hugging Face config and its tensors."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uer.errors import UerError
from uer.interop.huggingface.conventions import SIGMOID_CONFIG
from uer.interop.huggingface.families import FAMILIES
from uer.interop.huggingface.family import Config, Family
from uer.interop.huggingface.heads import CLASSIFIER, HEADS, PRETRAINING_HEADS
from uer.interop.huggingface.links import WORDS, Link, Links
from uer.interop.huggingface.published import Published
from uer.model.architecture import choose_encoder
from uer.model.model_file import ModelFile
from uer.model.target import HeadForm
from uer.nn.decoders import DecoderOptions
from uer.nn.embedder import EMBEDDER, Embedder
from uer.nn.encoders.transformer import BertEncoder, GptEncoder, TransformerEncoder
from uer.nn.options import TransformerOptions
from uer.registry import ENCODERS, TARGETS
from uer.settings import Settings
from uer.text.library import LibraryTokenizer


@dataclass
class Converted:
    options: TransformerOptions
    config: Config
    generation: Config | None
    links: dict[str, Link]
    """For each of their tensors, how to make it of `weights`."""
    weights: dict[str, Tensor]
    pipeline: str | None
    left_out: list[str]
    """The parts of the model that the architecture has no place for."""

    @property
    def architecture(self) -> str:
        return self.config["architectures"][0]


class OwnHead(NamedTuple):
    """A head as its target declares it."""

    form: HeadForm
    target: str
    labels: tuple[str, ...]
    is_declared: bool = True


def convert(file: ModelFile, family_name: str | None, encoder_only: bool) -> Converted:
    name, options = choose_encoder(Settings(file.settings))
    # A plugin's subclass may compute anything with the same tensors.
    if ENCODERS[name] not in (TransformerEncoder, BertEncoder, GptEncoder):
        raise UerError(f"{file.name} has --encoder {name}, which no Hugging Face family expresses.")
    own_heads = [] if encoder_only else _own_heads(file)
    family, options = _choose(file, options, family_name, own_heads)
    weights = {key: w for key, w in file.weights.items() if not key.startswith(EMBEDDER)}
    if options.segments_num and not file.settings.get("segments_num", True):
        weights["encoder.embedding.segment.weight"] = torch.zeros(1, options.embedding_width)
    ids = _token_ids(file, family)
    decoder = Settings(file.settings if family.decoder else {}).take(DecoderOptions)
    config = family.config_of(options, ids["pad_token_id"]) | ids
    config |= family.head_switches(options) | family.write_decoder(options, decoder)
    links = Links(family, options, decoder, config)
    encoder = links.encoder()
    if lacking := [link for link in encoder if not link.is_in(weights)]:
        raise UerError(f"{file.name} lacks {', '.join(lacking[0].ours)}, or has another shape.")
    heads = _heads(file, links, own_heads)
    first = next(iter(heads), None)
    head = first and HEADS[first.form]
    ending = "Model" if not head else "ForPreTraining" if len(heads) > 1 else head.kind

    weights |= links.neutral()
    encoder += [Link(key, {key: tensor.shape}) for key, tensor in links.neutral().items()]
    written = {family.prefix_in(ending) + link.theirs: link for link in encoder}
    for link in (link for group in heads.values() for link in group if not link.tied):
        written |= dict.fromkeys(filter(None, (link.theirs, family.aliases.get(link.theirs))), link)
    used = {key for group in (encoder, *heads.values()) for link in group for key in link.ours}
    modules = (key.split(".")[:-1][:3] or [key] for key in weights if key not in used)
    left_out = dict.fromkeys(map(".".join, modules))
    if obstacle := Embedder.of(file.settings).obstacle:
        left_out[obstacle] = None

    config["architectures"] = [family.title + family.endings.get(ending, ending)]
    config |= _head_keys(file, family, first, config) if first else {}
    generation = _generation_config(file, config) if head and head.generates else None
    pipeline = head.pipeline if head else None
    return Converted(options, config, generation, written, weights, pipeline, list(left_out))


def _choose(
    file: ModelFile, options: TransformerOptions, chosen: str | None, heads: list[OwnHead]
) -> tuple[Family, TransformerOptions]:
    """The family that expresses the encoder, by preference with a head, and the options in it."""

    def distance(family: Family) -> tuple[Any, ...]:
        obstacles = family.obstacles(_within(family, options))
        lacks_kind = all(HEADS[head.form].kind not in family.heads for head in heads)
        lacks_head = all(_obstacle(file, family, options, head) for head in heads)
        is_unfit = bool(obstacles) or (family.needs_decoder and lacks_head)
        # A family that sees other positions is not near, however few its other differences are.
        nearness = "mask" in obstacles, lacks_kind, not obstacles, len(obstacles), lacks_head
        return is_unfit, *nearness, family.name != preferred

    preferred = file.settings.get("family") or _family_of_tokenizer(file)
    nearest = FAMILIES[chosen] if chosen else min(FAMILIES.values(), key=distance)
    if obstacles := nearest.obstacles(_within(nearest, options)):
        flags = ", ".join(_flag(name, has) for name, (has, _) in obstacles.items())
        raise UerError(
            f"{file.name} has {flags}, which "
            f"{f'{chosen} cannot' if chosen else 'no Hugging Face family can'} express with its "
            f"other settings. {_advice(nearest, obstacles)}"
        )
    return nearest, _within(nearest, options)


def _within(family: Family, options: TransformerOptions) -> TransformerOptions:
    # BERT must have a segment vector, and one of zeros changes nothing.
    least = int("segments_num" in family.keys)
    return dataclasses.replace(options, segments_num=max(options.segments_num, least))


def _advice(family: Family, obstacles: dict[str, tuple[Any, Any]]) -> str:
    flags = (_flag(name, needs) for name, (_, needs) in obstacles.items())
    return f"For {family.name}, train with {' '.join(flags)}."


def _flag(name: str, value: Any) -> str:
    return f"no --{name}" if value is None else f"--{name} {str(value).lower()}"


def _family_of_tokenizer(file: ModelFile) -> str:
    """RoBERTa computes what BERT does, so only its tokens tell it apart."""
    tokenizer = file.schema.tokenizer
    if not isinstance(tokenizer, LibraryTokenizer) or tokenizer.pieces[:2] != ["<s>", "<pad>"]:
        return "bert"
    return "xlm-roberta" if tokenizer.definition()["model"]["type"] == "Unigram" else "roberta"


def _heads(file: ModelFile, links: Links, own: list[OwnHead]) -> dict[OwnHead, list[Link]]:
    """The heads to export, with their tensors."""
    heads: dict[OwnHead, list[Link]] = {}
    family, obstacles = links.family, []
    for head in sorted(own, key=lambda head: list(HEADS).index(head.form)):
        obstacle = _obstacle(file, family, links.options, head)
        if obstacle and head.form == "seq2seq_lm" and not family.decoder:
            _explain_lost_decoder(file, head)  # Its encoder is of use alone.
        elif obstacle:
            obstacles += [obstacle] * head.is_declared
        elif found := _standard_links(file, links, head):
            heads[head] = found
    if family.needs_decoder and not heads:
        reason = obstacles[0] if obstacles else f"{family.name} has no class for an encoder alone"
        raise UerError(
            f"Cannot export {file.name}: {reason}. Pass --encoder_only, without --family."
        )
    if obstacles and not heads:
        raise UerError(f"Cannot export {file.name}: {obstacles[0]}. Pass --encoder_only.")
    is_bert = [head.form for head in heads] == PRETRAINING_HEADS
    return heads if is_bert else dict(list(heads.items())[:1])


def _explain_lost_decoder(file: ModelFile, head: OwnHead) -> None:
    options = choose_encoder(Settings(file.settings))[1]
    able = (family for family in FAMILIES.values() if family.decoder)
    nearest = min(able, key=lambda family: len(family.obstacles(options)))
    obstacle, obstacles = _obstacle(file, nearest, options, head), nearest.obstacles(options)
    advice = "" if obstacle or not obstacles else f" {_advice(nearest, obstacles)}"
    reason = f": {obstacle}" if obstacle else ""
    warnings.warn(f"The decoder is left out{reason}.{advice}", stacklevel=2)


def _own_heads(file: ModelFile) -> list[OwnHead]:
    """A target that declares no head, or whose plugin is not loaded, may have a standard one."""
    declared, others = [], []
    for name in file.settings["target"]:
        if name not in TARGETS:
            others.append(name)
            continue
        for target in TARGETS[name]:
            if form := target.loss.head_form:
                labels = file.schema.names.get(target.loss.label_column, ["score"])
                declared.append(OwnHead(form, target.name, tuple(labels)))
            else:
                others.append(target.name)
    guessed = [
        OwnHead("seq2seq_lm" if has_decoder else "masked_lm", name, (), is_declared=False)
        for name in others
        for has_decoder in [f"loss.{name}.decoder.embedding.word.weight" in file.weights]
    ]
    return declared + [head for head in guessed if all(head.form != d.form for d in declared)]


def _obstacle(
    file: ModelFile, family: Family, options: TransformerOptions, own: OwnHead
) -> str | None:
    head, target = HEADS[own.form], own.target
    if head.kind not in family.heads:
        return f"transformers' {family.name} has no head like that of --target {target}"
    has_bias = f"loss.{target}.head.bias" in file.weights
    given = file.settings | dict.fromkeys(("has_lmtarget_bias", "has_decoder_bias"), has_bias)
    allowed = {name: [value] for name, value in family.head_needs.get(head.kind, {}).items()}
    if head.option:
        given[head.option] = getattr(options, head.option)
        allowed[head.option] = [family.fixed.get(head.option, getattr(type(options), head.option))]
    if head is CLASSIFIER:
        given, allowed["pooling"] = {"pooling": "auto"} | given, list(family.poolings)
    if family.decoder and own.form != "tagger":
        if file.schema.own_target_tokenizer:
            return f"{family.name} has one vocabulary for both sides, so it has no --tgt_tokenizer"
        allowed["decoder"] = ["transformer"]
        for name in {"decoder_heads_num", "decoder_feedforward_size"} - family.decoder_keys.keys():
            allowed[name] = [None, getattr(options, name.removeprefix("decoder_"))]
    for name, values in allowed.items():
        if given.get(name, values[0]) not in values:
            return (
                f"the {target} head of {family.name} cannot express {_flag(name, given[name])}, "
                f"and needs {_flag(name, values[0])}"
            )
    return None


def _standard_links(file: ModelFile, links: Links, head: OwnHead) -> list[Link]:
    """Empty unless the stored head has exactly the standard form, and reads the encoder."""
    wanted, loss = links.head(head.form, len(head.labels), head.target), f"loss.{head.target}."
    ours = {key for link in wanted for key in link.ours}
    parts = tuple({f"{loss}{key.removeprefix(loss).split('.')[0]}." for key in ours})
    if ours != {key for key in file.weights if key.startswith(parts)}:
        return []
    # With a second network in the Loss, as in ELECTRA, the head may read that one's states.
    others = (key for key in file.weights if key.startswith(loss) and key not in ours)
    has_network = not head.is_declared and any(k.endswith("embedding.word.weight") for k in others)
    tied = (key for link in wanted if link.tied for key in link.ours)
    untied = not all(torch.equal(file.weights[key], file.weights[WORDS]) for key in tied)
    fits = all(link.is_in(file.weights) for link in wanted)
    return wanted if fits and not (has_network or untied) else []


def _head_keys(file: ModelFile, family: Family, head: OwnHead, config: Config) -> Config:
    keys: Config = dict(SIGMOID_CONFIG) if file.settings.get("sigmoid_scores") else {}
    if HEADS[head.form].classifies:
        names = dict(enumerate(head.labels))
        keys |= {"id2label": names, "label2id": {name: index for index, name in names.items()}}
    if HEADS[head.form] is CLASSIFIER:
        keys |= family.poolings[file.settings.get("pooling", "auto")]
        # They read the last token that is not padding.
        if (
            "last" in family.poolings
            and config["pad_token_id"] in file.schema.tokenizer.template.end
        ):
            keys["pad_token_id"] = None
    return keys | ({"problem_type": "regression"} if head.form == "regressor" else {})


def _token_ids(file: ModelFile, family: Family) -> Config:
    tokenizer = file.schema.tokenizer
    start, end = tokenizer.id("cls"), tokenizer.id("sep")
    ids: Config = {
        "vocab_size": len(tokenizer),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), start),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), end),
    }
    stated = Published.of(file.settings).config_ids(tokenizer)
    ids |= {key: stated[key] for key in ids.keys() & stated.keys()}
    if family.decoder:  # BART's config class would otherwise force the id 2 as the end.
        ids |= {"decoder_start_token_id": tokenizer.decoding.start[0], "forced_eos_token_id": None}
    return ids | {"pad_token_id": tokenizer.special.get("pad", stated.get("pad_token_id"))}


def _generation_config(file: ModelFile, config: Config) -> Config:
    published = Published.of(file.settings)
    keys = ["decoder_start_token_id", *(() if published.name else ("bos_token_id", "pad_token_id"))]
    ids = {key: config[key] for key in keys if config.get(key) is not None}
    return ids | published.generation_config(file.schema.tokenizer)

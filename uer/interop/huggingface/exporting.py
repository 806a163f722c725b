"""From a ModelFile to a Hugging Face config and its tensors."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uer.errors import UerError
from uer.interop.huggingface.conventions import SIGMOID_CONFIG
from uer.interop.huggingface.families import FAMILIES
from uer.interop.huggingface.family import Config, Family
from uer.interop.huggingface.heads import HEADS, PRETRAINING_HEADS
from uer.interop.huggingface.links import WORDS, Link, Links, is_output_matrix
from uer.model.architecture import choose_encoder
from uer.model.model_file import ModelFile
from uer.model.target import HeadForm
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
    tensors: dict[str, Tensor]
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
    family, options = _choose(file, options, family_name)
    weights = {key: w for key, w in file.weights.items() if not key.startswith(EMBEDDER)}
    if options.segments_num and not file.settings.get("segments_num", True):
        weights["encoder.embedding.segment.weight"] = torch.zeros(1, options.embedding_width)
    config = family.config_of(options, file.schema.tokenizer.special.get("pad"))
    config |= family.head_switches(options) | _token_ids(file)
    links = Links(family, options, config)
    encoder = links.encoder()
    if lacking := [link for link in encoder if not link.is_in(weights)]:
        raise UerError(f"{file.name} lacks {', '.join(lacking[0].ours)}, or has another shape.")
    heads = {} if encoder_only else _heads(file, links)

    prefix = family.prefix if heads else ""
    tensors = {link.theirs: link.join(weights) for link in encoder} | links.neutral()
    tensors = {prefix + key: tensor for key, tensor in tensors.items()}
    for link in (link for head in heads.values() for link in head):
        if not (options.tie_weights and is_output_matrix(link)):
            for key in filter(None, (link.theirs, family.aliases.get(link.theirs))):
                tensors[key] = link.join(weights)
    used = {key for group in (encoder, *heads.values()) for link in group for key in link.ours}
    modules = (key.split(".")[:-1][:3] or [key] for key in weights if key not in used)
    left_out = dict.fromkeys(map(".".join, modules))
    if obstacle := Embedder.of(file.settings).obstacle:
        left_out[obstacle] = None

    first = next(iter(heads), None)
    head = first and HEADS[first.form]
    ending = "Model" if not head else "ForPreTraining" if len(heads) > 1 else head.kind
    config |= {"architectures": [family.title + ending], "dtype": "float32"}
    config |= _label_keys(first) if first and HEADS[first.form].classifies else {}
    config |= SIGMOID_CONFIG if first and file.settings.get("sigmoid_scores") else {}
    return Converted(options, config, tensors, head.pipeline if head else None, list(left_out))


def _choose(
    file: ModelFile, options: TransformerOptions, chosen: str | None
) -> tuple[Family, TransformerOptions]:
    """The family that expresses the encoder, by preference its source's, and the options in it."""

    def distance(family: Family) -> tuple[bool, int, bool]:
        obstacles = family.obstacles(within(family))
        # A family that sees other positions is not near, however few its other differences are.
        return "mask" in obstacles, len(obstacles), family.name != preferred

    def within(family: Family) -> TransformerOptions:
        # BERT must have a segment vector, and one of zeros changes nothing.
        least = int("segments_num" in family.keys)
        return dataclasses.replace(options, segments_num=max(options.segments_num, least))

    preferred = file.settings.get("family") or _family_of_tokenizer(file)
    nearest = FAMILIES[chosen] if chosen else min(FAMILIES.values(), key=distance)
    obstacles = nearest.obstacles(within(nearest)).items()
    if not obstacles:
        return nearest, within(nearest)
    raise UerError(
        f"{file.name} has {', '.join(_flag(name, has) for name, (has, _) in obstacles)}, which "
        f"{f'{chosen} cannot' if chosen else 'no Hugging Face family can'} express with its other "
        f"settings. For {nearest.name}, train with "
        f"{' '.join(_flag(name, needs) for name, (_, needs) in obstacles)}."
    )


def _flag(name: str, value: Any) -> str:
    return f"no --{name}" if value is None else f"--{name} {str(value).lower()}"


def _family_of_tokenizer(file: ModelFile) -> str:
    """RoBERTa computes what BERT does, so only its tokens tell it apart."""
    tokenizer = file.schema.tokenizer
    if not isinstance(tokenizer, LibraryTokenizer) or tokenizer.pieces[:2] != ["<s>", "<pad>"]:
        return "bert"
    return "xlm-roberta" if tokenizer.definition()["model"]["type"] == "Unigram" else "roberta"


def _heads(file: ModelFile, links: Links) -> dict[OwnHead, list[Link]]:
    """The heads to export, with their tensors."""
    heads: dict[OwnHead, list[Link]] = {}
    obstacles = []
    for head in sorted(_own_heads(file), key=lambda head: list(HEADS).index(head.form)):
        if obstacle := _obstacle(file, links, head):
            obstacles += [obstacle] * head.is_declared
        elif found := _standard_links(file, links, head):
            heads[head] = found
    if obstacles and not heads:
        raise UerError(f"Cannot export {file.name}: {obstacles[0]}. Pass --encoder_only.")
    is_bert = [head.form for head in heads] == PRETRAINING_HEADS
    return heads if is_bert else dict(list(heads.items())[:1])


def _own_heads(file: ModelFile) -> list[OwnHead]:
    """A target that declares no head, or whose plugin is not loaded, may have a masked-LM one."""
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
    if any(head.form == "masked_lm" for head in declared):
        return declared
    return declared + [OwnHead("masked_lm", name, (), is_declared=False) for name in others]


def _obstacle(file: ModelFile, links: Links, head: OwnHead) -> str | None:
    family, kind, target = links.family, HEADS[head.form].kind, head.target
    if kind not in family.heads:
        return f"transformers' {family.name} has no head like that of --target {target}"
    given = file.settings | {"has_lmtarget_bias": f"loss.{target}.head.bias" in file.weights}
    allowed = {name: [value] for name, value in family.head_needs.get(kind, {}).items()}
    allowed |= {"pooling": ["auto", "first"]} if kind == "ForSequenceClassification" else {}
    for name, values in allowed.items():
        if given.get(name, values[0]) not in values:
            return f"the {target} head of {family.name} cannot express {_flag(name, given[name])}"
    return None


def _standard_links(file: ModelFile, links: Links, head: OwnHead) -> list[Link]:
    """Empty unless the stored head has exactly the standard form, and reads the encoder."""
    wanted = links.head(head.form, len(head.labels), head.target)
    own = {key for key in file.weights if key.startswith(f"loss.{head.target}.")}
    stored = {key for key in own if key.startswith(f"loss.{head.target}.head.")}
    if stored != {key for link in wanted for key in link.ours}:
        return []
    # With a second network in the Loss, as in ELECTRA, the head may read that one's states.
    has_network = not head.is_declared and any(
        k.endswith(WORDS.removeprefix("encoder")) for k in own
    )
    tied = (k for link in wanted if is_output_matrix(link) for k in link.ours)
    untied = links.options.tie_weights and not all(
        torch.equal(file.weights[key], file.weights[WORDS]) for key in tied
    )
    fits = all(link.is_in(file.weights) for link in wanted)
    return wanted if fits and not (has_network or untied) else []


def _label_keys(head: OwnHead) -> Config:
    names = dict(enumerate(head.labels))
    keys = {"id2label": names, "label2id": {name: index for index, name in names.items()}}
    return keys | ({"problem_type": "regression"} if head.form == "regressor" else {})


def _token_ids(file: ModelFile) -> Config:
    tokenizer = file.schema.tokenizer
    start, end = tokenizer.id("cls"), tokenizer.id("sep")
    return {
        "vocab_size": len(tokenizer),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), start),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), end),
    }

"""Import and export, with tiny random models of transformers as the oracle."""

import dataclasses
import json
import os
import random
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers as hf

import uer
from uer.commands.flags import read_settings
from uer.data.schema import Schema
from uer.interop.loading import open_model, open_model_with, open_schema
from uer.model.architecture import Architecture
from uer.model.model_file import ModelFile
from uer.model.transfer import SourceModel, continue_from
from uer.settings import Settings
from uer.text.choice import TokenizerChoice

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "and", "then"]
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s", "."]
TEXT = "The cats sat on the mat and then a dog ran under a tree."
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 16, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 3, "max_position_embeddings": 40, "pad_token_id": 1}
SIZES |= {"bos_token_id": 2, "eos_token_id": 3}
CONFIGS = {
    "bert": {"intermediate_size": 24},
    "roberta": {"intermediate_size": 24, "type_vocab_size": 1, "layer_norm_eps": 1e-2},
    "xlm-roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "albert": {"intermediate_size": 24, "embedding_size": 8},
    "gpt2": {},
    "modernbert": {"intermediate_size": 24, "local_attention": 4, "cls_token_id": 2}
    | {"sep_token_id": 3, "global_attn_every_n_layers": 2},
}
OURS = {"hidden_size": 16, "heads_num": 2, "layers_num": 2, "max_seq_length": 40, "seq_length": 24}
GPT2 = {"layernorm_positioning": "pre", "remove_embedding_layernorm": True, "segments_num": 0}
GPT2 |= {"target": ["lm"], "has_lmtarget_bias": False}
MODERN = {"layernorm_positioning": "pre", "remove_first_layernorm": True, "segments_num": 0}
MODERN |= {"position_embedding": "rotary", "feed_forward": "gated"}
RUN = {"total_steps": 2, "batch_size": 2, "seq_length": 24, "quiet": True, "device": "cpu"}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))


@pytest.fixture
def corpus(tmp_path):
    rng = random.Random(0)
    documents = ([" ".join(rng.choices(WORDS, k=6)) for _ in range(4)] for _ in range(8))
    path = tmp_path / "corpus.txt"
    path.write_text("\n\n".join(map("\n".join, documents)))
    return path


def scrambled(module):
    """Fresh norms and biases are ones and zeros, which would hide a mix-up between them."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module.eval()


def vocabulary_in(folder):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder / "vocab.txt"


def language_model(family):
    return hf.AutoModelForCausalLM if family == "gpt2" else hf.AutoModelForMaskedLM


def publish(folder, family="bert", auto=None, **changes):
    config = hf.AutoConfig.for_model(family, **SIZES | CONFIGS[family] | changes)
    model = scrambled((auto or language_model(family)).from_config(config))
    model.save_pretrained(folder)
    vocabulary_in(folder)
    return model


def rewrite(path, change):
    if path.suffix == ".json":
        path.write_text(json.dumps(change(json.loads(path.read_text()))))
    else:
        tensors = {k: v.clone() for k, v in safetensors.torch.load_file(path).items()}
        safetensors.torch.save_file(change(tensors), path)


def build(folder, sample=None, **settings):
    """One of our own models, with random weights."""
    tokenizer_flags = settings if sample else {"vocab_path": str(vocabulary_in(folder))}
    tokenizer = TokenizerChoice.of(Settings(tokenizer_flags)).build(sample or ())
    architecture = Architecture(Settings(OURS | {"target": ["mlm"]} | settings))
    schema = Schema(tokenizer, names={"label": ["bad", "good", "so-so"]})
    weights = scrambled(architecture.network(schema)).state_dict()
    return ModelFile("model.bin", architecture.values, schema, weights)


def export_file(file, path, **flags):
    return uer.Model(file).export(path, **flags)


def as_source(file):
    return SourceModel(file.name, file.settings, file.schema, "", lambda: file.weights)


def example(file, *texts):
    tokenizer = file.schema.tokenizer
    return uer.Example.framed(tokenizer, *map(tokenizer.encode, texts or [TEXT]))


@torch.no_grad()
def states(file, *texts):
    return uer.Model(file, precision="fp32").encoder(uer.collate([example(file, *texts)]))


@torch.no_grad()
def logits(file, target, *texts):
    return uer.Model(file, precision="fp32").network.loss[target].head(states(file, *texts))


@torch.no_grad()
def theirs(model, file):
    return model(torch.from_numpy(example(file).tokens)[None])[0][0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def load_whole(auto, folder):
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    invented = {key for key in report["missing_keys"] if not key.startswith("pooler.")}
    assert not invented and not report["unexpected_keys"]
    return model


def unused(file):
    return sorted(name for name in file.weights if not name.startswith(("encoder.", "loss.")))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in CONFIGS),
        *((family, {"tie_word_embeddings": False}) for family in CONFIGS),
        ("bert", {"hidden_act": "relu"}),
        ("roberta", {"pad_token_id": 0}),
        ("albert", {"num_hidden_groups": 3}),
        ("gpt2", {"n_inner": 16, "activation_function": "gelu_pytorch_tanh"}),
        ("modernbert", {"global_attn_every_n_layers": 1}),
        ("modernbert", dict.fromkeys(("norm_bias", "mlp_bias", "attention_bias"), True)
         | {"classifier_bias": True}),
    ],
)  # fmt: skip
def test_logits_survive_import_and_export(tmp_path, family, changes):
    source = publish(tmp_path / "in", family, **changes)
    file, target = open_model(str(tmp_path / "in")), "lm" if family == "gpt2" else "mlm"
    assert file.settings["target"] == [target] and not unused(file)
    assert_close(logits(file, target), theirs(source, file))

    exported = load_whole(language_model(family), export_file(file, tmp_path / "out").path)
    assert exported.config.model_type == family
    assert_close(theirs(exported, file), theirs(source, file))
    again = open_model(str(tmp_path / "out"))
    assert_close(logits(again, target), theirs(source, again))


@pytest.mark.parametrize("family", CONFIGS)
def test_continue_export_and_use_in_a_pipeline(tmp_path, corpus, family):
    source = publish(tmp_path / "in", family)
    model = uer.pretrain(
        corpus_path=corpus,
        pretrained_model_path=tmp_path / "in",
        output_model_path=tmp_path / "model.bin",
        learning_rate=1e-2,
        **RUN,
    )
    assert "0 new, 0 unused" in (tmp_path / "model.bin.logs/train.log").read_text()
    folder = str(uer.export(tmp_path / "model.bin", tmp_path / "out"))
    model = uer.load(tmp_path / "model.bin", precision="fp32", device="cpu")
    pipeline = hf.pipeline(
        "text-generation" if family == "gpt2" else "fill-mask", folder, device=-1
    )
    assert_close(theirs(pipeline.model, model.file), logits(model.file, model.target))
    assert not torch.allclose(theirs(pipeline.model, model.file), theirs(source, model.file))
    if family == "gpt2":
        written = pipeline("the cat", max_new_tokens=4, do_sample=False, return_tensors=True)
        ids = written[0]["generated_token_ids"][1:]
        text = model.tokenizer.decode(each for each in ids if each != model.tokenizer.id("sep"))
        assert text == model.generate("the cat", max_new_tokens=4)
    else:
        best = model.fill_mask("the [MASK] sat")[0][0]
        assert pipeline("the [MASK] sat")[0]["score"] == pytest.approx(best.probability, abs=1e-5)


def test_a_bert_with_both_heads_keeps_them(tmp_path):
    source = publish(tmp_path / "in", auto=hf.AutoModelForPreTraining)
    file = open_model(str(tmp_path / "in"))
    assert file.settings["target"] == ["bert"]
    folder = export_file(file, tmp_path / "out").path
    inputs = hf.AutoTokenizer.from_pretrained(folder)(TEXT, "a dog", return_tensors="pt")
    for model in (source, load_whole(hf.AutoModelForPreTraining, folder)):
        output = model(**inputs)
        assert_close(output.seq_relationship_logits[0], logits(file, "nsp", TEXT, "a dog")[0])
        assert_close(output.prediction_logits[0], logits(file, "mlm", TEXT, "a dog"))


@pytest.mark.parametrize("form", ["sharded", "pickled with old names", "half precision"])
def test_forms_of_weight_files(tmp_path, form):
    source = publish(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    if form == "sharded":
        source.save_pretrained(tmp_path, max_shard_size="8KB")
        assert len(list(tmp_path.glob("model-*.safetensors"))) > 1
    elif form == "half precision":
        source.half().save_pretrained(tmp_path)
    else:
        old = {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
            for key, tensor in source.state_dict().items()
        }
        old["bert.embeddings.position_ids"] = torch.arange(40)[None]
        torch.save(old, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    file = open_model(str(tmp_path))
    assert file.settings["tie_weights"] and not unused(file)
    assert_close(logits(file, "mlm"), theirs(source.float(), file))


@pytest.mark.parametrize("config", ["beside", "theirs", "ours"])
def test_a_bare_state_dict(tmp_path, config):
    source = publish(tmp_path / "in", "roberta")
    path = tmp_path / "in/bare.pt" if config == "beside" else tmp_path / "bare.pt"
    torch.save(source.state_dict(), path)
    ours = OURS | {"layers_num": 3, "feedforward_size": 24, "max_seq_length": 38}
    (tmp_path / "ours.json").write_text(
        json.dumps(ours | {"segments_num": 1, "layernorm_eps": 0.01})
    )
    flags = {"vocab_path": tmp_path / "in/vocab.txt"}
    flags["config_path"] = tmp_path / ("ours.json" if config == "ours" else "in/config.json")
    file = open_model_with(str(path), read_settings({} if config == "beside" else flags)).file
    assert_close(logits(file, "mlm"), theirs(source, file))


def test_a_bare_state_dict_asks_for_what_it_lacks(tmp_path):
    torch.save(publish(tmp_path / "in").state_dict(), tmp_path / "bare.pt")
    (tmp_path / "short.txt").write_text("\n".join(VOCABULARY[:-1]))
    config = {"config_path": tmp_path / "in"}
    for flags, message in [
        ({}, "--config_path"),
        (config, "--vocab_path"),
        (config | {"vocab_path": tmp_path / "short.txt"}, "19 tokens, but the tokenizer has 18"),
    ]:
        with pytest.raises(uer.UerError, match=message):
            open_model_with(str(tmp_path / "bare.pt"), read_settings(flags))


def test_a_head_is_tied_only_if_its_matrix_is(tmp_path):
    source = publish(tmp_path, tie_word_embeddings=False)
    rewrite(tmp_path / "config.json", lambda config: config | {"tie_word_embeddings": True})
    file = open_model(str(tmp_path))
    assert not file.settings["tie_weights"]
    assert_close(logits(file, "mlm"), theirs(source, file))


@pytest.mark.parametrize("family", CONFIGS)
def test_a_model_without_a_head_gets_none(tmp_path, family):
    source = publish(tmp_path / "in", family, hf.AutoModel)
    file = open_model(str(tmp_path / "in"))
    assert file.settings["target"] == []
    assert unused(file) == sorted(key for key in source.state_dict() if "pooler" in key)
    exported = export_file(file, tmp_path / "out")
    assert exported.architecture == type(source).__name__
    assert_close(states(file), theirs(source, file))
    assert_close(states(file), theirs(load_whole(hf.AutoModel, exported.path), file))


def test_tensors_without_a_place_are_reported(tmp_path):
    publish(tmp_path, "albert", hf.AutoModelForPreTraining)
    file = open_model(str(tmp_path))
    source = as_source(file)
    _, transfer = continue_from(
        source, Architecture(Settings(OURS | source.inherited())), file.schema
    )
    modules = {name.rpartition(".")[0] for name in transfer.unused}
    assert modules == {"albert.pooler", "sop_classifier.classifier"} and not transfer.new


def test_rows_beyond_the_tokenizer_are_unused_and_the_model_still_loads(tmp_path):
    source = publish(tmp_path, "gpt2", vocab_size=32)
    file = open_model(str(tmp_path))
    assert unused(file) == ["wte.weight[19:]"]
    assert_close(logits(file, "lm"), theirs(source, file)[:, :19])


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path):
    publish(tmp_path)
    rewrite(tmp_path / "config.json", lambda config: config | {"intermediate_size": 32})
    with pytest.raises(uer.UerError, match=r"intermediate.dense.weight .* \[24, 16\]"):
        open_model(str(tmp_path))
    lost = "encoder.layer.1.attention.self.key.weight"
    rewrite(tmp_path / "model.safetensors", lambda w: {k: w[k] for k in w if lost not in k})
    with pytest.raises(uer.UerError, match=f"lacks the encoder weight {lost}"):
        open_model(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(uer.UerError, match="Cannot read"):
        open_model(str(tmp_path))


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("bert", "model_type", "deberta"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "mish"),
        ("roberta", "hidden_act", "relu"),
        ("albert", "inner_group_num", 2),
        ("albert", "num_hidden_groups", 2),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("modernbert", "mlp_bias", True),
        ("modernbert", "classifier_activation", "silu"),
        ("modernbert", "layer_types", ["sliding_attention"] * 3),
        ("modernbert", "rope_scaling", {"rope_type": "linear", "factor": 2.0}),
    ],
)
def test_a_config_that_we_cannot_express_is_refused_by_name(tmp_path, family, key, value):
    publish(tmp_path, family)
    rewrite(tmp_path / "config.json", lambda config: config | {key: value})
    with pytest.raises(uer.UerError, match=key):
        open_model(str(tmp_path))


def test_modernbert_configs_of_transformers_4_and_5_agree(tmp_path):
    source = publish(tmp_path, "modernbert", global_rope_theta=50.0, local_rope_theta=3.0)
    new, old = ["rope_parameters", "layer_types"], ["global_attn_every_n_layers"]
    full = json.loads((tmp_path / "config.json").read_text())
    full |= {"global_rope_theta": 50.0, "local_rope_theta": 3.0, old[0]: 2}
    for dropped in (new, [*old, "global_rope_theta", "local_rope_theta"]):
        kept = {key: value for key, value in full.items() if key not in dropped}
        (tmp_path / "config.json").write_text(json.dumps(kept))
        file = open_model(str(tmp_path))
        assert_close(logits(file, "mlm"), theirs(source, file))


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_config_path_gives_the_architecture_with_fresh_weights(tmp_path, corpus, family):
    source = publish(tmp_path / "in", family)
    model = uer.pretrain(
        corpus_path=corpus,
        config_path=tmp_path / "in/config.json",
        tokenizer_from=tmp_path / "in",
        output_model_path=tmp_path / "model.bin",
        init="bert",
        **RUN,
    )
    folder = export_file(model.file, tmp_path / "out", family=family).path
    fresh = load_whole(language_model(family), folder)
    assert fresh.num_parameters() == source.num_parameters()
    assert fresh.get_input_embeddings().weight.std() < 0.05


def test_slips_in_paths_are_answered_without_the_hub():
    with pytest.raises(uer.UerError, match="Did you mean bert/mini"):
        read_settings({"config_path": "bert/mimi"})
    for path in ("out/modle.bin", "out/modle.bin-100", "./nowhere"):
        with pytest.raises(uer.UerError, match="No such file"):
            open_model(path)


def test_a_hub_name_fetches_only_what_is_needed(tmp_path, monkeypatch):
    import huggingface_hub as hub

    source, asked = publish(tmp_path), []

    def snapshot(name, allow_patterns):
        asked.extend(allow_patterns)
        return tmp_path

    def single(name, file):
        asked.append(file)
        return tmp_path / file

    monkeypatch.setattr(hub, "snapshot_download", snapshot)
    monkeypatch.setattr(hub, "hf_hub_download", single)
    assert len(open_schema("someone/model").tokenizer) == len(VOCABULARY)
    assert read_settings({"config_path": "someone/model"}).given["layers_num"] == 3
    assert all(name.endswith((".json", ".txt", ".jinja")) for name in asked)
    file = open_model("someone/model")
    assert [name for name in asked if "model" in name] == ["model.safetensors"]
    assert_close(logits(file, "mlm"), theirs(source, file))


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_classifiers_keep_their_labels(tmp_path, family):
    auto, labels = hf.AutoModelForSequenceClassification, {0: "no", 1: "yes", 2: "maybe"}
    source = publish(tmp_path / "in", family, auto, id2label=labels)
    file = open_model(str(tmp_path / "in"))
    assert file.schema.names == {"label": ["no", "yes", "maybe"]}
    assert_close(logits(file, "cls")[0], theirs(source, file))
    folder = export_file(file, tmp_path / "out").path
    assert_close(theirs(load_whole(auto, folder), file), theirs(source, file))
    best = hf.pipeline("text-classification", str(folder), device=-1)(TEXT)[0]["label"]
    assert best == labels[int(theirs(source, file).argmax())]


def test_a_multi_label_head_is_not_taken_for_cls(tmp_path):
    auto = hf.AutoModelForSequenceClassification
    publish(tmp_path, auto=auto, problem_type="multi_label_classification")
    assert open_model(str(tmp_path)).settings["target"] == []


def with_head(file, target, head, **names):
    weights = {k: v for k, v in file.weights.items() if k.startswith("encoder.")}
    weights |= head.state_dict(prefix=f"loss.{target}.head.")
    schema = Schema(file.schema.tokenizer, names=names)
    return ModelFile(file.name, file.settings | {"target": [target]}, schema, weights)


@pytest.mark.parametrize("family", ["bert", "roberta", "albert"])
def test_regression_and_ner_heads(tmp_path, family):
    file = build(tmp_path)
    scorer = scrambled(uer.SequenceHead(uer.Model(file).encoder, 1))
    folder = export_file(with_head(file, "regression", scorer), tmp_path / "a", family=family).path
    exported = load_whole(hf.AutoModelForSequenceClassification, folder)
    assert exported.config.problem_type == "regression"
    assert_close(theirs(exported, file), scorer(states(file)[0]))
    assert open_model(str(folder)).settings["target"] == ["regression"]

    tagger, tags = scrambled(torch.nn.Linear(16, 3)), ["B-PER", "I-PER", "O"]
    folder = export_file(with_head(file, "ner", tagger, tag=tags), tmp_path / "b", family=family)
    exported = load_whole(hf.AutoModelForTokenClassification, folder.path)
    assert exported.config.id2label == dict(enumerate(tags))
    assert_close(theirs(exported, file), tagger(states(file)))
    assert open_model(str(folder)).schema.names == {"tag": tags}


@pytest.mark.parametrize(
    ("settings", "family"),
    [
        ({}, "bert"),
        ({"segments_num": 0}, "bert"),
        ({"parameter_sharing": True}, "albert"),
        ({"emb_size": 8}, "albert"),
        (GPT2, "gpt2"),
        (MODERN, "modernbert"),
        (MODERN | {"local_window": 2, "remove_transformer_bias": True}, "modernbert"),
    ],
)
def test_the_family_follows_from_the_settings(tmp_path, settings, family):
    file = build(tmp_path, **settings)
    folder, (target,) = export_file(file, tmp_path / "out").path, file.settings["target"]
    exported = load_whole(language_model(family), folder)
    assert exported.config.model_type == family
    assert_close(theirs(exported, file), logits(file, target))
    again = open_model(str(folder))
    assert_close(logits(again, target), theirs(exported, again))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "lstm"}, "--encoder lstm"),
        ({"layernorm_positioning": "pre"}, "has --layernorm_positioning pre"),
        ({"feed_forward": "gated"}, "has --feed_forward gated"),
        ({"local_window": 2}, "--local_window 2"),
        ({"target": ["lm"]}, "For gpt2, train with .*--layernorm_positioning pre"),
        (GPT2 | {"has_lmtarget_bias": True}, "--has_lmtarget_bias true"),
        ({"target": ["cls"], "pooling": "mean"}, "--pooling mean"),
        (MODERN | {"target": ["cls"]}, "needs --classifier_head normed"),
    ],
)
def test_a_model_that_no_family_expresses_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(uer.UerError, match=message):
        export_file(build(tmp_path, **settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_heads_without_a_place_are_left_out_and_named(tmp_path):
    exported = export_file(build(tmp_path, target=["bert"], **MODERN), tmp_path / "a")
    assert (exported.architecture, exported.left_out) == (
        "ModernBertForMaskedLM",
        ["loss.nsp.head"],
    )
    file = build(tmp_path, target=["cls"], pooling="mean")
    exported = export_file(file, tmp_path / "b", encoder_only=True)
    assert (exported.architecture, exported.left_out) == ("BertModel", ["loss.cls.head"])


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_plugins_model_exports_without_the_plugin(tmp_path, has_generator):
    file = build(tmp_path)
    weights = {key.replace("loss.mlm", "loss.mine"): w for key, w in file.weights.items()}
    extra = "generator.embedding.word.weight" if has_generator else "order.weight"
    weights[f"loss.mine.{extra}"] = torch.ones(3)
    mine = ModelFile("mine", file.settings | {"target": ["mine"]}, file.schema, weights)
    folder = export_file(mine, tmp_path / "out").path
    if has_generator:
        assert_close(theirs(load_whole(hf.AutoModel, folder), file), states(file))
    else:
        assert_close(theirs(load_whole(hf.AutoModelForMaskedLM, folder), file), logits(file, "mlm"))


SAMPLE = [TEXT, "Ein Café in Köln, 1984!", "北京是中国的首都。", "tabs\tand  two spaces"] * 5


@pytest.mark.parametrize("name", ["bert", "bpe", "char", "space", "sentencepiece"])
def test_exported_tokenizers_give_our_ids(tmp_path, name):
    file = build(tmp_path, SAMPLE, tokenizer=name, vocab_size=300)
    folder = export_file(file, tmp_path / "out").path
    ours, exported = file.schema.tokenizer, hf.AutoTokenizer.from_pretrained(folder)
    for text in [*SAMPLE[:4], "Unseen ☃ e\u0301 ｆｕｌｌ width"]:
        assert exported(text).input_ids == example(file, text).tokens.tolist()
    pair, expected = exported(TEXT, "a dog"), example(file, TEXT, "a dog")
    assert pair.input_ids == expected.tokens.tolist()
    assert pair.token_type_ids == expected.segments.tolist()
    masked = f"the {exported.mask_token} sat"
    assert exported(masked).input_ids[1:-1] == ours.encode(masked, markers=True)
    assert (len(exported), exported.pad_token_id) == (len(ours), ours.id("pad"))
    best = hf.pipeline("fill-mask", str(folder), device=-1)(masked)[0]["score"]
    filled = uer.Model(file, precision="fp32").fill_mask(masked)[0][0]
    assert best == pytest.approx(filled.probability, abs=1e-5)
    if name in ("bert", "char", "space"):
        flags = Settings({"tokenizer": name, "vocab_path": folder / "vocab.txt"})
        assert TokenizerChoice.of(flags).build(()).pieces == ours.pieces
    if name != "sentencepiece":
        assert open_schema(str(folder)).tokenizer.fingerprint == ours.fingerprint


@pytest.mark.parametrize("name", ["repeated line", "bpe", "sentencepiece"])
def test_tokens_that_targets_added_keep_their_ids(tmp_path, name):
    (tmp_path / "v.txt").write_text("\n".join([*VOCABULARY, "cat"]))
    flags = {"vocab_path": tmp_path / "v.txt"} if name == "repeated line" else {"tokenizer": name}
    base = build(tmp_path, SAMPLE, **flags)
    schema = Schema(base.schema.tokenizer.with_added(["<x>", "<y>"]))
    network, _ = continue_from(as_source(base), Architecture(Settings(base.settings)), schema)
    file = dataclasses.replace(base, schema=schema, weights=network.state_dict())
    exported = hf.AutoTokenizer.from_pretrained(export_file(file, tmp_path / "out").path)
    size = len(schema.tokenizer)
    assert exported("<y><x>").input_ids[1:-1] == [size - 1, size - 2]
    assert {"<x>", "<y>"} <= set(exported.all_special_tokens)


def test_a_roberta_is_known_by_its_tokens_and_frames_pairs_as_in_training(tmp_path):
    backend = tokenizers.implementations.ByteLevelBPETokenizer()
    markers = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    backend.train_from_iterator(SAMPLE, 300, special_tokens=markers, show_progress=False)
    backend.save_model(str(tmp_path))
    file = build(tmp_path, SAMPLE, tokenizer_path=tmp_path, segments_num=1)
    exported = export_file(file, tmp_path / "out")
    assert exported.architecture == "RobertaForMaskedLM"
    pair = hf.AutoTokenizer.from_pretrained(exported.path)(TEXT, "a dog", return_tensors="pt")
    assert pair.input_ids[0].tolist() == example(file, TEXT, "a dog").tokens.tolist()
    model = load_whole(hf.AutoModelForMaskedLM, exported.path)
    assert_close(model(**pair).logits[0], logits(file, "mlm", TEXT, "a dog"))


def test_a_tokenizer_in_python_is_refused_by_name(tmp_path):
    file = build(tmp_path)
    state = {"name": "mine", "pieces": VOCABULARY, "special": file.schema.tokenizer.special}
    file.schema = Schema(uer.VocabularyTokenizer(state))
    with pytest.raises(uer.UerError, match="--tokenizer mine"):
        export_file(file, tmp_path / "out")


def test_a_dataset_must_have_the_models_tokenizer(tmp_path, corpus):
    publish(tmp_path / "in")
    hf.AutoTokenizer.from_pretrained(tmp_path / "in").save_pretrained(tmp_path / "in")
    data = {"corpus_path": corpus, "vocab_path": tmp_path / "in/vocab.txt", "quiet": True}
    run = RUN | {"pretrained_model_path": tmp_path / "in", "output_model_path": tmp_path / "m.bin"}
    uer.preprocess(dataset_path=tmp_path / "cased.pt", do_lower_case=False, **data)
    with pytest.raises(uer.UerError, match="another tokenizer"):
        uer.pretrain(dataset_path=tmp_path / "cased.pt", **run)
    uer.preprocess(dataset_path=tmp_path / "same.pt", **data)
    assert uer.pretrain(dataset_path=tmp_path / "same.pt", **run).file.step == 2
    assert np.isfinite(
        uer.load(tmp_path / "in").evaluate(tmp_path / "same.pt", seq_length=24)["loss"]
    )


def test_an_export_replaces_only_an_unedited_export(tmp_path):
    file, folder = build(tmp_path), tmp_path / "out"
    export_file(file, folder)
    export_file(file, folder, encoder_only=True)
    assert json.loads((folder / "config.json").read_text())["architectures"] == ["BertModel"]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(uer.UerError, match="not replaced"):
        export_file(file, folder)
    (folder / "notes.txt").unlink()
    (folder / "README.md").write_text("Mine. " + (folder / "README.md").read_text())
    publish(tmp_path / "theirs")
    for occupied in (folder, tmp_path / "theirs", tmp_path / "vocab.txt"):
        with pytest.raises(uer.UerError, match=r"not replaced|not a writable folder"):
            export_file(file, occupied)
    assert (folder / "README.md").read_text().startswith("Mine.")


def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    file, folder = build(tmp_path), tmp_path / "out"
    export_file(file, folder)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    monkeypatch.setattr(safetensors.torch, "save_file", fail)
    with pytest.raises(uer.RunError, match="No space"):
        export_file(file, folder, encoder_only=True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_the_command_reads_the_hubs_cache_and_needs_no_transformers(tmp_path):
    repository, commit = tmp_path / "models--someone--model", "0" * 40
    publish(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    code = "import sys; sys.modules['transformers'] = None; from uer.cli import main; main()"
    flags = ["--load_model_path", "someone/model", "--output_path", tmp_path / "out"]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code, "export", *flags], env=env, capture_output=True
    )
    assert b"as BertForMaskedLM" in done.stdout, done.stderr

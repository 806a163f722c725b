"""Every family and option against a tiny random model of transformers, in both directions."""

import dataclasses
import json
import random
from contextlib import nullcontext

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf

import uer
from tests.interop.test_huggingface import (
    RUN,
    TEXT,
    VOCABULARY,
    WORDS,
    assert_close,
    build,
    example,
    export_file,
    load_whole,
    rewrite,
    scrambled,
    states,
    unused,
    vocabulary_in,
)
from tests.support import ROOT
from uer.interop.huggingface.families import FAMILIES
from uer.interop.loading import open_model
from uer.resources import presets, read_config

PAD, START, END = 1, 2, 3
IDS = {"vocab_size": len(VOCABULARY), "pad_token_id": PAD, "bos_token_id": START}
IDS |= {"eos_token_id": END}
SIZES = {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}
SIZES |= {"max_position_embeddings": 40}
GROUPED = SIZES | {"intermediate_size": 24, "num_key_value_heads": 2}
CONFIGS = {
    **dict.fromkeys(("llama", "mistral", "qwen2"), GROUPED),
    "qwen3": GROUPED | {"head_dim": 6},
    "gpt2": SIZES,
    "distilbert": SIZES | {"hidden_dim": 24},
    "electra": SIZES | {"intermediate_size": 24, "embedding_size": 8},
    "modernbert": SIZES | {"intermediate_size": 24, "cls_token_id": START, "sep_token_id": END},
    "t5": {"d_model": 16, "num_heads": 3, "d_kv": 4, "d_ff": 24, "num_layers": 2}
    | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9}
    | {"decoder_start_token_id": PAD},
    "bart": {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "max_position_embeddings": 40}
    | {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "encoder_ffn_dim": 24}
    | {"decoder_ffn_dim": 20, "decoder_start_token_id": END, "forced_eos_token_id": END},
}
AUTO = {
    "lm": hf.AutoModelForCausalLM,
    "mlm": hf.AutoModelForMaskedLM,
    "s2s": hf.AutoModelForSeq2SeqLM,
    "cls": hf.AutoModelForSequenceClassification,
    "ner": hf.AutoModelForTokenClassification,
}
# With eight frequencies over 32 positions, some are kept, some blended and some stretched.
ROPE = {"head_dim": 16, "rope_theta": 100.0}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
VARIANTS = [
    *((family, {}) for family in CONFIGS if family not in ("gpt2", "modernbert")),
    ("llama", {"attention_bias": True, "hidden_act": "relu2", "tie_word_embeddings": True}),
    ("llama", {"mlp_bias": True, "num_key_value_heads": 1}),
    ("llama", ROPE | {"rope_scaling": {"type": "linear", "factor": 2.0}}),
    ("llama", ROPE | {"rope_scaling": SCALED | {"rope_type": "llama3"}
                      | {"low_freq_factor": 0.5, "high_freq_factor": 2.0}}),
    ("qwen2", ROPE | {"rope_scaling": SCALED | {"rope_type": "yarn"}}),
    ("qwen3", ROPE | {"attention_bias": True, "rope_scaling": SCALED | {"rope_type": "yarn"}
                      | {"beta_fast": 2, "beta_slow": 0.5, "attention_factor": 1.5}}),
    ("mistral", {"sliding_window": 3}),
    ("qwen2", {"sliding_window": 3, "max_window_layers": 0}),
    ("qwen2", WINDOW | {"max_window_layers": 0}),
    ("qwen3", WINDOW | {"max_window_layers": 1}),
    ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    ("t5", {"num_decoder_layers": 1, "feed_forward_proj": "gated-silu"}),
    ("bart", {"scale_embedding": True, "activation_function": "relu"}),
    ("electra", {"embedding_size": 16, "tie_word_embeddings": False}),
    ("distilbert", {"activation": "relu", "tie_word_embeddings": False}),
]  # fmt: skip
PROMPTS = ["the cat sat", "a dog", TEXT]
TEXTS = [TEXT, "a dog ran", "the tree"]


def publish(folder, family, target=None, generation=(), **changes):
    config = hf.AutoConfig.for_model(family, **IDS | CONFIGS[family] | changes)
    model = scrambled(AUTO[target or FAMILIES[family].target].from_config(config))
    for name, weight in model.named_parameters():
        if "norm" in name.lower() and name.endswith("weight"):  # Small gains would hide faults.
            weight.data += 1
    if changes.get("tie_word_embeddings") is False and family == "t5":  # As Flan-T5's files are.
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.flip(0))
    for key, value in dict(generation).items():
        setattr(model.generation_config, key, value)
    model.save_pretrained(folder)
    vocabulary_in(folder)
    return model


def load(path):
    return uer.load(path, precision="fp32", device="cpu")


def tokens_of(model, text):
    return torch.from_numpy(example(model.file, text).tokens)[None]


def our_logits(model, framer=None):
    """For three texts in one batch. A decoder reads each text backwards."""
    examples = [example((framer or model).file, text) for text in TEXTS]
    for each in examples:
        each.decoder_tokens = each.tokens[::-1].copy()
    batch, loss = uer.collate(examples), model.network.loss[model.target]
    hidden = model.encoder(batch)
    if model.target == "s2s":
        hidden = loss.decoder(batch.decoder, uer.Memory(hidden, batch.layout))
    return loss.head(hidden)


def their_logits(oracle, model):
    def logits(tokens):
        more = {"decoder_input_ids": tokens.flip(1)} if model.target == "s2s" else {}
        return oracle(tokens, **more).logits[0]

    return torch.cat([logits(tokens_of(model, text)) for text in TEXTS])


def their_texts(oracle, model, max_new_tokens=8, **flags):
    def text(prompt):
        tokens = tokens_of(model, prompt)
        if model.target == "lm" and model.tokenizer.template.end:
            tokens = tokens[:, :-1]
        ids = oracle.generate(tokens, max_new_tokens=max_new_tokens, **flags)[0].tolist()
        ids = ids[:-1] if ids[-1] in np.ravel(oracle.generation_config.eos_token_id) else ids
        if model.target == "lm":
            return model.tokenizer.decode(ids[len(model.tokenizer.template.start) :])
        return model.tokenizer.decode(i for i in ids[1:] if i != START or ids[0] == START)

    return [*map(text, PROMPTS)]


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_logits_gradients_and_texts_survive_import_and_export(tmp_path, family, changes):
    source, model = publish(tmp_path / "in", family, **changes), load(tmp_path / "in")
    assert model.target == FAMILIES[family].target and not unused(model.file)
    ours, theirs = our_logits(model), their_logits(source, model)
    assert_close(ours, theirs)

    # Gradients go through the export, which gives them their names and shapes.
    (ours.sin().sum() + theirs.sin().sum()).backward()
    gradients = {name: w.grad for name, w in model.network.state_dict(keep_vars=True).items()}
    folder = export_file(dataclasses.replace(model.file, weights=gradients), tmp_path / "g").path
    found, wanted = (
        safetensors.torch.load_file(folder / "model.safetensors"),
        source.state_dict(keep_vars=True),
    )
    assert len(found) == len(list(source.parameters()))
    # T5 does not scale its scores, so its sharp attention magnifies the rounding of fp32.
    tolerance = 1e-3 if family == "t5" else 1e-4
    for name, gradient in found.items():
        assert (gradient - wanted[name].grad).norm() < tolerance * (1 + wanted[name].grad.norm()), (
            name
        )

    exported = load_whole(AUTO[model.target], model.export(tmp_path / "out").path)
    assert type(exported) is type(source)
    assert_close(their_logits(exported, model), theirs)
    assert_close(our_logits(load(tmp_path / "out"), model), theirs)
    if model.target != "mlm":
        assert model.generate(PROMPTS, max_new_tokens=8) == their_texts(source, model)


def test_barts_output_bias_is_kept_unless_it_is_zero(tmp_path):
    source = publish(tmp_path / "in", "bart")
    assert not open_model(str(tmp_path / "in")).settings["has_decoder_bias"]
    source.final_logits_bias.normal_()
    source.save_pretrained(tmp_path / "in")
    model = load(tmp_path / "in")
    exported = load_whole(AUTO["s2s"], model.export(tmp_path / "out").path)
    for oracle in (source, exported):
        assert_close(our_logits(model), their_logits(oracle, model))


def test_barts_files_may_hold_the_words_under_any_name_and_lack_the_last(tmp_path):
    source = publish(tmp_path, "bart")
    (tmp_path / "vocab.txt").write_text("\n".join([*VOCABULARY, "<late>"]))
    (tmp_path / "tokenizer_config.json").write_text('{"mask_token": "<late>"}')
    weights, words = tmp_path / "model.safetensors", "model.decoder.embed_tokens.weight"
    rewrite(weights, lambda w: {k.replace("model.shared.weight", words): v for k, v in w.items()})
    model = load(tmp_path)
    assert_close(our_logits(model)[:, :-1], their_logits(source, model))
    rewrite(weights, lambda w: w | {words.replace("decoder", "encoder"): -w[words]})
    with pytest.raises(uer.UerError, match=r"embed_tokens.weight of .* differ"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("family", "target", "changes"),
    [
        *((family, "cls", {}) for family in CONFIGS),
        *((family, "ner", {}) for family in CONFIGS if family != "bart"),
        ("modernbert", "cls", {"classifier_pooling": "mean"}),
    ],
)
def test_classifiers_and_taggers(tmp_path, family, target, changes):
    source = publish(tmp_path / "in", family, target, id2label=dict(enumerate("abc")), **changes)
    model = load(tmp_path / "in")
    assert model.target == target and not unused(model.file)
    exported = load_whole(AUTO[target], model.export(tmp_path / "out").path)
    assert type(exported) is type(source)
    if target == "cls":
        rows = model.predict(TEXTS, output_prob=True)
        ours = torch.tensor([row[f"prob_{label}"] for row in rows for label in "abc"]).view(3, 3)
    else:
        ours = torch.cat([model.network.loss.ner.head(states(model.file, t)) for t in TEXTS])
    for oracle in (source, exported):
        logits = their_logits(oracle, model).view(-1, 3)
        assert_close(ours, logits.softmax(1) if target == "cls" else logits)


def table(path, columns):
    rng = random.Random(0)
    rows = ([" ".join(rng.choices(WORDS, k=5)) for _ in "ab"] for _ in range(12))
    lines = [f"{a}\t{b}" if columns == 2 else f"{int('cat' in a)}\t{a}" for a, b in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("family", ["qwen3", "t5", "bart"])
def test_training_starts_at_their_loss_and_its_export_writes_our_text(tmp_path, family):
    source, corpus = publish(tmp_path / "in", family), table(tmp_path / "corpus.tsv", 2)
    before, pairs = (
        load(tmp_path / "in"),
        [row.split("\t") for row in corpus.read_text().splitlines()],
    )
    if family == "qwen3":
        corpus = tmp_path / "corpus.txt"
        corpus.write_text("\n".join(text for text, _ in pairs))
        pairs = [(text, text) for text, _ in pairs]
    losses = [
        source(tokens_of(before, a), labels=tokens_of(before, b)).loss.item() for a, b in pairs
    ]
    run = RUN | {"corpus_path": corpus, "valid_corpus_path": corpus, "precision": "fp32"}
    model = uer.pretrain(
        **run | {"pretrained_model_path": tmp_path / "in", "learning_rate": 1e-2, "eval_steps": 2},
        output_model_path=tmp_path / "model.bin",
    )
    first, last = (line["loss"] for line in model.history if line["split"] == "valid")
    assert first == pytest.approx(np.mean(losses), abs=1e-4) and last < first
    model = load(tmp_path / "model.bin")
    exported = load_whole(AUTO[model.target], model.export(tmp_path / "out").path)
    assert_close(our_logits(model), their_logits(exported, model))
    assert model.generate(PROMPTS, max_new_tokens=8) == their_texts(exported, model)


@pytest.mark.parametrize(
    ("family", "new"),
    [("llama", "1 new"), ("modernbert", "2 new"), ("distilbert", "4 new"), ("t5", "4 new")],
)
def test_a_fine_tuned_classifier_has_its_familys_head(tmp_path, family, new):
    publish(tmp_path / "in", family)
    run = RUN | {"pretrained_model_path": tmp_path / "in", "output_model_path": tmp_path / "m.bin"}
    uer.finetune(train_path=table(tmp_path / "train.tsv", 1), valid_fraction=0.2, **run)
    assert f"{new} (loss.cls.head)" in (tmp_path / "m.bin.logs/train.log").read_text()
    model = load(tmp_path / "m.bin")
    exported = load_whole(AUTO["cls"], model.export(tmp_path / "out").path)
    assert exported.config.model_type == family
    ours = torch.tensor([row["prob_1"] for row in model.predict(TEXTS, output_prob=True)])
    assert_close(ours, their_logits(exported, model).view(3, 2).softmax(1)[:, 1])


def test_a_run_from_before_these_options_is_still_the_same_run(tmp_path):
    publish(tmp_path / "in", "gpt2")
    run = RUN | {"pretrained_model_path": tmp_path / "in", "output_model_path": tmp_path / "m.bin"}
    run |= {"train_path": table(tmp_path / "train.tsv", 1), "save_checkpoint_steps": 1}
    wanted = uer.finetune(**run, classifier_head="tanh", final_model="last").file.weights
    old = torch.load(tmp_path / "m.bin-1")
    for values in (old["settings"], old["identity"]["settings"], old["origins"]):
        for name in ("classifier_head", "layernorm_kind", "rope_scaling"):
            del values[name]
    for path in tmp_path.glob("m.bin*"):
        if path.is_file() and path.suffix != ".pt":
            path.unlink()
    torch.save(old, tmp_path / "m.bin-1")
    torch.testing.assert_close(uer.finetune(**run, final_model="last").file.weights, wanted)
    assert "at step 1" in (tmp_path / "m.bin.logs/train.log").read_text()


@pytest.mark.parametrize("family", ["qwen2", "t5", "bart"])
def test_a_config_alone_gives_the_same_architecture(tmp_path, family):
    source = publish(tmp_path / "in", family)
    model = uer.pretrain(
        **RUN | {"config_path": tmp_path / "in", "tokenizer_from": tmp_path / "in"},
        corpus_path=table(tmp_path / ("corpus.txt" if family == "qwen2" else "corpus.tsv"), 2),
        output_model_path=tmp_path / "model.bin",
    )
    with pytest.warns(match="PreTrainedTokenizerFast") if family == "qwen2" else nullcontext():
        exported = load_whole(AUTO[model.target], model.export(tmp_path / "out").path)
    assert (type(exported), exported.num_parameters()) == (type(source), source.num_parameters())


def test_span_corruption_continues_t5_with_its_own_sentinels(tmp_path):
    sentinels = ["<extra_id_1>", "<extra_id_0>"]
    source = publish(tmp_path / "in", "t5", vocab_size=len(VOCABULARY) + 2)
    (tmp_path / "in/vocab.txt").write_text("\n".join(VOCABULARY + sentinels))
    (tmp_path / "corpus.txt").write_text(f"{TEXT}\n" * 8)
    model = uer.pretrain(
        **RUN | {"plugin": ROOT / "examples/span_corruption.py", "target": "span_corruption"},
        corpus_path=tmp_path / "corpus.txt",
        pretrained_model_path=tmp_path / "in",
        output_model_path=tmp_path / "model.bin",
        sentinels_num=2,
    )
    assert "0 new, 0 unused" in (tmp_path / "model.bin.logs/train.log").read_text()
    exported = load_whole(AUTO["s2s"], model.export(tmp_path / "out").path)
    assert exported.num_parameters() == source.num_parameters()


def test_a_plugins_decoder_keeps_its_sizes_without_the_plugin(tmp_path):
    publish(tmp_path / "in", "bart")
    file, pairs = open_model(str(tmp_path / "in")), table(tmp_path / "pairs.tsv", 2)
    file = dataclasses.replace(file, settings=file.settings | {"target": ["not_loaded"]})
    uer.storage.save(tmp_path / "plugin.bin", "model", file.content())
    run = RUN | {"pretrained_model_path": tmp_path / "plugin.bin", "corpus_path": pairs}
    with pytest.raises(uer.UerError, match="has decoder_heads_num 4, but the settings ask for 1"):
        uer.pretrain(**run, target="s2s", decoder_heads_num=1)
    settings = uer.pretrain(**run, target="s2s").settings
    assert (settings["decoder_heads_num"], settings["decoder_layers_num"]) == (4, 1)


def test_a_decoder_added_here_does_not_take_over_classifying(tmp_path):
    publish(tmp_path / "in", "distilbert")
    pairs, rows = table(tmp_path / "pairs.tsv", 2), table(tmp_path / "rows.tsv", 1)
    uer.pretrain(**RUN, pretrained_model_path=tmp_path / "in", target="s2s", corpus_path=pairs)
    run = RUN | {"pretrained_model_path": "out/model.bin", "output_model_path": "tuned.bin"}
    model = uer.finetune(**run, train_path=rows)
    assert model.settings["pooling"] != "decoder"


def test_the_padding_side_and_the_generation_config_of_bare_weights_are_kept(tmp_path):
    publish(tmp_path / "in", "llama", generation={"repetition_penalty": 1.5})
    (tmp_path / "in/tokenizer_config.json").write_text('{"padding_side": "left"}')
    path = load(tmp_path / "in/model.safetensors").export(tmp_path / "out").path
    assert hf.AutoTokenizer.from_pretrained(path).padding_side == "left"
    assert hf.GenerationConfig.from_pretrained(path).repetition_penalty == 1.5


BART = {"target": ["s2s"], "segments_num": 0, "layernorm_eps": 1e-5, "decoder_heads_num": 1}
SMALLER = {"hidden_size": 16, "feedforward_size": 24, "layers_num": 2}


@pytest.mark.parametrize("name", ["bart", *(n for n in presets() if n.startswith(("llama", "t5")))])
def test_a_model_made_here_writes_the_same_text_in_transformers(tmp_path, name):
    settings = BART if name == "bart" else read_config(name) | SMALLER | {"attention_head_size": 4}
    settings = settings | ({"hidden_size": 24} if name == "llama/base" else {})
    model = uer.Model(build(tmp_path, **settings), precision="fp32")
    exported = load_whole(AUTO[model.target], model.export(tmp_path / "out").path)
    assert exported.config.model_type == name.partition("/")[0]
    assert_close(our_logits(model), their_logits(exported, model))
    assert model.generate(PROMPTS, max_new_tokens=8) == their_texts(exported, model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": ["s2s"]}, "For bart, train with --segments_num 0 --layernorm_eps 1e-05"),
        (BART | {"decoder": "lstm"}, "cannot express --decoder lstm"),
    ],
)
def test_an_export_says_why_it_leaves_a_decoder_out(tmp_path, settings, message):
    with pytest.warns(UserWarning, match=message):
        exported = export_file(build(tmp_path, **settings), tmp_path / "out")
    assert exported.architecture == "BertModel" and "loss.s2s.decoder" in exported.left_out


@pytest.mark.parametrize(
    ("family", "architecture"), [("t5", "T5EncoderModel"), ("bart", "BertModel")]
)
def test_the_encoder_alone(tmp_path, family, architecture):
    source, model = publish(tmp_path / "in", family), load(tmp_path / "in")
    folder = model.export(tmp_path / "out", encoder_only=True)
    assert folder.architecture == architecture
    exported, tokens = load_whole(getattr(hf, architecture), folder.path), tokens_of(model, TEXT)
    assert_close(exported(tokens)[0], source.get_encoder()(tokens)[0])
    assert_close(exported(tokens)[0][0], states(open_model(str(folder))))


@pytest.mark.parametrize(
    ("family", "generation", "flags"),
    [
        ("llama", {"eos_token_id": [END, *range(5, 12)]}, {}),
        ("llama", {"repetition_penalty": 1.7, "min_new_tokens": 6}, {}),
        ("llama", {"repetition_penalty": 1.7}, {"repetition_penalty": 0.5}),
        ("llama", {}, {"no_repeat_ngram_size": 1}),
        ("bart", {"forced_bos_token_id": START, "min_length": 7, "no_repeat_ngram_size": 2}, {}),
        ("bart", {"forced_bos_token_id": START}, {"beam_size": 3, "repetition_penalty": 2.0}),
    ],
)
def test_generation_follows_the_models_config_and_then_the_flags(
    tmp_path, family, generation, flags
):
    source, model = publish(tmp_path / "in", family, None, generation), load(tmp_path / "in")
    theirs = {"num_beams" if name == "beam_size" else name: value for name, value in flags.items()}
    texts = model.generate(PROMPTS, max_new_tokens=8, **flags)
    exported = load_whole(AUTO[model.target], model.export(tmp_path / "out").path)
    assert texts == their_texts(source, model, **theirs) == their_texts(exported, model, **theirs)
    assert texts != their_texts(publish(tmp_path / "plain", family), model)


def test_a_generation_config_that_we_cannot_follow_stops_only_generation(tmp_path):
    publish(tmp_path, "llama", None, {"bad_words_ids": [[7]]})
    assert load(tmp_path).embed("a cat").shape == (16,)
    with pytest.raises(uer.UerError, match="bad_words_ids"):
        load(tmp_path).generate("a cat")


def test_an_export_keeps_what_its_source_said_through_training(tmp_path, monkeypatch):
    import huggingface_hub as hub

    said = {"do_sample": True, "top_p": 0.8, "eos_token_id": [END, 5]}
    publish(tmp_path / "in", "qwen3", None, said)
    (tmp_path / "in/tokenizer_config.json").write_text('{"eos_token": "[SEP]", "bos_token": null}')
    (tmp_path / "in/chat_template.jinja").write_text("{{ messages[0].content }} and{{ eos_token }}")
    (tmp_path / "corpus.txt").write_text(f"{TEXT}\n" * 8)
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: tmp_path / "in")
    monkeypatch.setattr(hub, "hf_hub_download", lambda _, file: tmp_path / "in" / file)
    run = RUN | {"corpus_path": tmp_path / "corpus.txt", "output_model_path": tmp_path / "m.bin"}
    folder = uer.pretrain(pretrained_model_path="someone/chat", **run).export(tmp_path / "out").path
    kept, original = (hf.GenerationConfig.from_pretrained(f) for f in (folder, tmp_path / "in"))
    assert kept == original and kept.top_p == 0.8
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    assert (tokenizer.bos_token, tokenizer.cls_token, tokenizer.eos_token) == (None, None, "[SEP]")
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "a cat"}])["input_ids"]
    assert chat == [VOCABULARY.index(piece) for piece in ("a", "cat", "and", "[SEP]")]
    assert hub.ModelCard.load(folder / "README.md").data.base_model == "someone/chat"


@pytest.mark.parametrize("is_chat", [True, False])
def test_only_a_chat_corpus_spells_its_end_token(tmp_path, is_chat):
    publish(tmp_path / "in", "qwen3")
    if is_chat:
        (tmp_path / "in/chat_template.jinja").write_text("{{ messages[0].content }}{{ eos_token }}")
    dataset = uer.preprocess(["a cat[SEP] a cat"], tokenizer_from=tmp_path / "in", quiet=True)
    assert (END in dataset.ids(dataset.document(0))) == is_chat


def test_an_export_in_bf16_and_in_shards(tmp_path):
    source, model = publish(tmp_path / "in", "llama"), load(tmp_path / "in")
    for _ in range(2):  # Shards are part of an export, which the next one may replace.
        folder = model.export(tmp_path / "out", dtype="bf16", max_shard_mb=0.002).path
    sizes = [
        len(safetensors.torch.save(safetensors.torch.load_file(p))) for p in folder.glob("model-*")
    ]
    assert len(sizes) > 4 and max(sizes) < 3000
    exported = load_whole(AUTO["lm"], folder)
    assert exported.dtype == torch.bfloat16
    torch.testing.assert_close(
        exported.state_dict(), source.bfloat16().state_dict(), atol=0, rtol=0
    )
    widened = AUTO["lm"].from_pretrained(folder, dtype=torch.float32)
    assert_close(our_logits(load(folder), model), their_logits(widened, model))


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2, "mscale": 1}}, "mscale"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": "yarn"}, "not valid"),
        ("llama", {"partial_rotary_factor": 0.5}, None),
        ("llama", {"rope_interleaved": True}, None),
        ("llama", {"is_causal": False}, None),
        ("llama", {"per_layer_config": {"0": {"intermediate_size": 8}}}, None),
        ("llama", {"hidden_act": "mish"}, None),
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}, None),
        ("qwen2", WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ("qwen2", WINDOW | {"layer_types": None, "max_window_layers": 1}, "max_window_layers"),
        ("t5", {"feed_forward_proj": "gated-mish", "dense_act_fn": "mish"}, "mish"),
        ("t5", {"is_decoder": True}, None),
        ("bart", {"normalize_before": True}, None),
        ("bart", {"tie_word_embeddings": False}, None),
        ("electra", {"is_decoder": True}, None),
    ],
)
def test_a_key_that_we_cannot_follow_is_refused_before_any_weight(tmp_path, family, changes, named):
    config = hf.AutoConfig.for_model(family, **IDS | CONFIGS[family]).to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(uer.UerError, match=named or f"has {next(iter(changes))} "):
        open_model(str(tmp_path))


@pytest.mark.parametrize(
    "family", ["llama", "mistral", "qwen2", "qwen3", "t5", "bart", "electra", "distilbert"]
)
def test_a_config_that_states_nothing_has_their_defaults(family):
    stated, ours = hf.AutoConfig.for_model(family).to_dict(), FAMILIES[family]
    bare, full = (ours.options_of(config, family) for config in ({}, stated))
    assert ours.write(bare) == ours.write(full)

"""A published model gives its own results. transformers and sentence-transformers say which."""

import json
import os
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import pytest
import sentence_transformers as st
import tokenizers
import torch
import transformers as hf
from sentence_transformers.sentence_transformer import modules

import uer
from tests.interop.test_huggingface import (
    RUN,
    SAMPLE,
    TEXT,
    build,
    export_file,
    offline,  # noqa: F401
    publish,
    rewrite,
)
from tests.support import ROOT, SAMPLES, train, write
from uer.data.stream import build_examples
from uer.model.architecture import Architecture
from uer.settings import Settings

LONG = " ".join([TEXT] * 20)
# An empty text gets zeros here, where sentence-transformers embeds its markers, so none is empty.
TEXTS = [TEXT, "A dog", LONG, " the [SEP] mat\n"]
LOCAL = {"device": "cpu", "local_files_only": True}
ROWS = "label\ttext_a\ttext_b\n" + f"x\t{TEXT}\ta dog\ny\ta cat\t{TEXT}\n" * 4


def load(path):
    return uer.load(path, precision="fp32", device="cpu")


def byte_level(family, auto=None, as_json=True, **changes):
    """A published model with a tokenizer of its family's own class, in the folder `in`."""
    markers = ["<|endoftext|>"] if family == "gpt2" else ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    backend = tokenizers.implementations.ByteLevelBPETokenizer()
    backend.train_from_iterator(SAMPLE, 300, special_tokens=markers, show_progress=False)
    ids = {"bos_token_id": 0, "eos_token_id": 0 if family == "gpt2" else 2}
    model = publish(Path("in"), family, auto, vocab_size=backend.get_vocab_size(), **ids | changes)
    os.remove("in/vocab.txt")
    backend.save_model("in")
    tokenizer = hf.AutoTokenizer.from_pretrained("in")
    if as_json:
        tokenizer.save_pretrained("in")
    return model, tokenizer


def examples_of(model, dataset, **settings):
    architecture = Architecture(Settings(model.settings | settings))
    examples = architecture.examples(dataset.read_as(model.schema, ""), training=True)
    return build_examples(examples, range(len(examples)), 0)


@pytest.mark.parametrize(("as_json", "segments"), [(True, 1), (False, 1), (True, 2)])
def test_robertas_pairs_have_its_template_everywhere(as_json, segments):
    auto = hf.AutoModelForSequenceClassification
    source, tokenizer = byte_level("roberta", auto, as_json, num_labels=1, type_vocab_size=segments)
    inputs = tokenizer(" a cat ", "a dog\n", return_tensors="pt")
    wanted = source(**inputs).logits.item()
    assert load("in").predict([(" a cat ", "a dog\n")]) == pytest.approx([wanted], abs=1e-5)

    # This dataset's own tokenizer knows no template.
    files = {"tokenizer": "bpe", "vocab_path": "in/vocab.json", "merges_path": "in/merges.txt"}
    dataset = uer.preprocess(corpus_path=write("rows.tsv", ROWS), target="cls", **files)
    model = uer.pretrain(dataset_path=dataset.name, pretrained_model_path="in", **RUN)
    ids = tokenizer(TEXT, "a dog", truncation=True, max_length=24).input_ids
    assert examples_of(model, dataset)[0].tokens.tolist() == ids
    exported = hf.AutoTokenizer.from_pretrained(model.export("exported").path)
    assert exported(TEXT, "a dog").input_ids == tokenizer(TEXT, "a dog").input_ids


def test_pairs_that_leave_room_for_three_markers_still_fit():
    byte_level("roberta")
    dataset = uer.preprocess(corpus_path=SAMPLES["documents"], tokenizer_from="in")
    model = uer.load("in", plugin=ROOT / "examples/sop.py")
    for target in ("nsp", "sop"):
        examples = examples_of(model, dataset, target=[target], seq_length=16)
        assert 14 <= max(len(example.tokens) for example in examples) <= 16
    loader = Architecture(Settings(model.settings)).examples(dataset, True).builder
    example = loader.frame(range(2), range(2, loader.seq_length - 3))
    is_text = example.origin >= 0
    assert (len(example.tokens), np.flatnonzero(~is_text).tolist()) == (38, [0, 3, 4, 37])
    assert (example.tokens[is_text] == dataset.tokens[example.origin[is_text]]).all()


def as_the_release_wrote(path):
    content = torch.load(path)
    for settings in (content["settings"], content["identity"]["settings"]):
        del settings["framing_version"]
    content["tokenizer"].pop("template", None)
    torch.save(content, path)


def test_the_releases_models_and_runs_keep_one_separator():
    _, tokenizer = byte_level("roberta")
    flags = RUN | {"pretrained_model_path": "in", "corpus_path": write("rows.tsv", ROWS)}
    flags |= {"target": "cls", "output_model_path": "m.bin", "save_checkpoint_steps": 1}

    def separators(model):
        return next(model._predictor(24, 1).frame([("a", "b")])).tokens.tolist().count(2) - 1

    assert separators(uer.pretrain(**flags)) == 2 == tokenizer("a", "b").input_ids.count(2) - 1
    for path in Path().glob("m.bin-*"):
        as_the_release_wrote(path)
    os.remove("m.bin")
    Path("m.bin-2").unlink(missing_ok=True)
    assert separators(load("m.bin-1")) == 1
    assert separators(uer.pretrain(**flags)) == 1
    assert "at step 1" in Path("m.bin.logs/train.log").read_text()
    later = {"pretrained_model_path": "m.bin-1", "output_model_path": "later.bin"}
    assert separators(uer.pretrain(**flags | later)) == 1


def test_gpt2_writes_what_it_writes_in_transformers():
    source, tokenizer = byte_level("gpt2")
    prompts, wanted = ["The cat", "def f():\n  ", " a<|endoftext|> dog", ""], []
    for prompt in prompts:
        ids = torch.tensor([tokenizer(prompt).input_ids or [0]])
        written = source.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
        text = tokenizer.decode(written, skip_special_tokens=True)
        wanted.append(prompt + text)
    assert load("in").generate(prompts, max_new_tokens=6) == wanted
    exported = load("in").export("exported").path
    assert hf.AutoTokenizer.from_pretrained(exported)(TEXT) == tokenizer(TEXT)


def test_evaluate_gives_transformers_perplexity_and_training_adds_only_an_end():
    source, tokenizer = byte_level("gpt2", max_position_embeddings=400)
    documents = [LONG[:500].strip(), TEXT]
    ids = [torch.tensor([tokenizer(each).input_ids]) for each in documents]
    assert 128 < ids[0].shape[1] < 398
    counts = [each.shape[1] - 1 for each in ids]
    wanted = np.average([source(each, labels=each).loss.item() for each in ids], weights=counts)
    corpus = write("corpus.txt", "\n\n".join(documents))
    scores = uer.evaluate("in", corpus_path=corpus, full_sentences=True, precision="fp32")
    assert scores["loss_lm"] == pytest.approx(wanted, abs=1e-5)
    dataset = uer.preprocess(corpus_path=corpus, tokenizer_from="in")
    assert examples_of(load("in"), dataset)[1].tokens.tolist() == [*ids[1][0].tolist(), 0]


@pytest.mark.parametrize("joining", ["full_sentences", "packing"])
def test_windows_without_a_start_marker_teach_each_later_token_once(joining):
    _, tokenizer = byte_level("gpt2")
    dataset = uer.preprocess([LONG[:300].strip()], tokenizer_from="in")
    examples = examples_of(load("in"), dataset, seq_length=16, **{joining: True})
    labels = np.concatenate([example.terms["lm"].labels for example in examples])
    assert len(examples) > 2 and max(len(example.tokens) for example in examples) <= 16
    assert labels.tolist() == [*tokenizer(LONG[:300].strip()).input_ids[1:], 0]


def test_evaluate_follows_flags_then_the_dataset_then_the_model(documents, cli):
    model = train(documents, "m.bin", target="bert")
    corpus = {"corpus_path": SAMPLES["documents"]}
    stored = {"target": "mlm", "full_sentences": True, "seq_length": 20}
    uer.preprocess(tokenizer_from=documents, dataset_path="joined.pt", **corpus | stored)
    joined = model.evaluate("joined.pt")
    assert "loss_nsp" in model.evaluate(documents) and "loss_nsp" not in joined
    assert joined == model.evaluate(documents, **stored) == uer.evaluate("m.bin", **corpus | stored)
    lines = model.evaluate("joined.pt", full_sentences=False)
    assert joined != lines == model.evaluate(documents, target="mlm", seq_length=20)
    flags = "evaluate", "--load_model_path", "m.bin", "--dataset_path", "joined.pt"
    assert json.loads(cli(*flags)[1])["loss"] == pytest.approx(joined["loss"])
    for more, message in [
        (("--target", "lm"), "has heads for mlm, nsp"),
        (("--target", "nsp", "--packing"), "--packing does not apply"),
        (("--corpus_path", "a.txt"), "not both"),
    ]:
        assert message in cli(*flags, *more)[2]


@pytest.mark.filterwarnings("ignore:.*were cut")
@pytest.mark.parametrize("activation", ["linear.Identity", "activation.Sigmoid"])
def test_a_cross_encoder_is_cut_only_at_its_own_limit(activation):
    named = {"sbert_ce_default_activation_function": f"torch.nn.modules.{activation}"}
    auto = hf.AutoModelForSequenceClassification
    publish(Path("in"), auto=auto, num_labels=1, max_position_embeddings=200, **named)
    hf.AutoTokenizer.from_pretrained("in", model_max_length=160).save_pretrained("in")
    pairs = [(TEXT, LONG[:470]), (TEXT, LONG), (LONG[:400], LONG[:500]), (LONG[:500], LONG[:400])]
    pairs += [(LONG, LONG), (LONG, LONG[:900]), (LONG[:900], LONG), ("a [SEP] cat", "a dog")]
    wanted = st.CrossEncoder("in", **LOCAL).predict(pairs)
    np.testing.assert_allclose(load("in").predict(pairs), wanted, atol=1e-5)
    np.testing.assert_allclose(load(load("in").export("out")).predict(pairs), wanted, atol=1e-5)


def sentence_model(*layers, pooling="mean", include_prompt=True, **general):
    publish(Path("base"), auto=hf.AutoModel)
    hf.AutoTokenizer.from_pretrained("base", do_lower_case=False).save_pretrained("base")
    parts = [modules.Transformer("base"), modules.Pooling(16, pooling, include_prompt), *layers]
    st.SentenceTransformer(modules=parts, **LOCAL | general).save("in", None, False)
    reading = {"max_seq_length": 20, "do_lower_case": True}
    rewrite(Path("in/sentence_bert_config.json"), lambda config: config | reading)


def at_home(folder, **flags):
    return st.SentenceTransformer(str(folder), **LOCAL).encode(TEXTS, **flags)


PROMPTS = {"prompts": {"query": "The dog ", "text": "a "}, "default_prompt_name": "query"}
MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


@pytest.mark.filterwarnings("ignore:.*were cut")
@pytest.mark.parametrize(
    ("pooling", "flags"),
    [
        (["cls", "mean"], {"truncate_dim": 4}),
        (MODES, PROMPTS),
        (MODES, PROMPTS | {"include_prompt": False}),
    ],
)
def test_sentence_modules_are_followed_and_exported(pooling, flags):
    dense = modules.Dense(16 * len(pooling), 12), modules.Dense(12, 6, False, torch.nn.Identity())
    sentence_model(*dense, modules.Normalize(), pooling=pooling, **flags)
    wanted, model = at_home("in"), load("in")
    np.testing.assert_allclose(model.embed(TEXTS), wanted, atol=1e-5)
    model.export("out")
    exported = model.export("out")
    assert exported.left_out == ["pooler.dense"]
    np.testing.assert_allclose(at_home(exported), wanted, atol=1e-5)
    np.testing.assert_allclose(load(exported).embed(TEXTS), wanted, atol=1e-5)
    write("out/1_Pooling/notes.txt", "mine")
    with pytest.raises(uer.UerError, match="not replaced"):
        model.export("out")


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_flags_override_sentence_modules_and_training_keeps_them():
    sentence_model(modules.Normalize(), pooling="cls", **PROMPTS)
    model = load("in")
    for flags in ({"prompt_name": "text"}, {"prompt": "a mat "}):
        np.testing.assert_allclose(model.embed(TEXTS, **flags), at_home("in", **flags), atol=1e-5)
    plain = {"pooling": "mean", "normalize": False, "prompt": "", "seq_length": 40}
    np.testing.assert_allclose(
        model.embed(LONG, **plain), load("base").embed(LONG.lower()), atol=1e-5
    )
    with pytest.raises(uer.UerError, match=r"it has .*query"):
        model.embed(TEXT, prompt_name="qeury")
    corpus = write("corpus.txt", LONG)
    uer.pretrain(pretrained_model_path="in", corpus_path=corpus, target="mlm", **RUN)
    trained = load("out/model.bin")
    exported = trained.export("more", encoder_only=True)
    np.testing.assert_allclose(trained.embed(TEXTS), at_home(exported), atol=1e-5)
    assert np.linalg.norm(trained.embed(TEXT)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (modules.LayerNorm(16), "LayerNorm"),
        (modules.Dense(16, 16, use_residual=True), "use_residual"),
        (modules.Dense(16, 4, activation_function=torch.nn.Mish()), "Mish"),
    ],
)
def test_a_module_that_we_cannot_express_is_refused_by_name(layer, named):
    sentence_model(layer)
    with pytest.raises(uer.UerError, match=named):
        load("in").embed(TEXT)
    assert load("in").embed(TEXT, pooling="mean").shape == (16,)
    assert named in load("in").export("out").left_out[-1]


def test_quantized_weights_and_foreign_templates_are_refused_by_name():
    byte_level("roberta")
    backend = tokenizers.Tokenizer.from_file("in/tokenizer.json")
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> <s> $A", special_tokens=[("<s>", 0)]
    )
    backend.save("in/tokenizer.json")
    with pytest.raises(uer.UerError, match="post_processor"):
        load("in")
    rewrite(Path("in/config.json"), lambda c: c | {"quantization_config": {"bits": 4}})
    with pytest.raises(uer.UerError, match="quantization_config"):
        load("in")


def test_a_network_fault_is_not_taken_for_a_missing_file(monkeypatch):
    def download(name, file):
        if file == "pytorch_model.bin" and Path("in", file).exists():
            return f"in/{file}"
        raise hub.utils.LocalEntryNotFoundError("not cached") from TimeoutError("timed out")

    source = publish(Path("in"))
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: "in")
    monkeypatch.setattr(hub, "hf_hub_download", download)
    # Before 1.14, this is no context manager.
    monkeypatch.setattr(hub.utils, "disable_progress_bars", lambda: None)
    with pytest.raises(uer.UerError, match=r"Cannot fetch model.safetensors .*timed out"):
        load("someone/model")
    torch.save(source.state_dict(), "in/pytorch_model.bin")
    assert load("someone/model").target == "mlm"


@pytest.mark.parametrize("version", [2, None])
def test_a_summary_under_a_prefix_mask_sees_the_second_text(tmp_path, version):
    file = build(tmp_path, target=["cls"], mask="causal_with_prefix", framing_version=version)
    model = uer.Model(file, precision="fp32")
    first, second = model.predict([("a cat", "sat"), ("a cat", "ran")], output_prob=True)
    assert (first["prob_bad"] != pytest.approx(second["prob_bad"])) == bool(version)
    rows = write("rows.tsv", ROWS.replace("x\t", "bad\t").replace("y\t", "good\t"))
    dataset = uer.preprocess(corpus_path=rows, target="cls", vocab_path=tmp_path / "vocab.txt")
    assert examples_of(model, dataset)[0].terms["cls"].at == (-1 if version else 0)
    with pytest.raises(uer.UerError, match="Give --pooling last"):
        examples_of(model, dataset, pooling="first", framing_version=2)


def test_the_card_holds_names_as_text(tmp_path):
    file = build(tmp_path, target=["cls"])
    file.schema.names["label"][:] = ["<script>", "a|b", "[x](y)\x1b"]
    name = 'a")\n```\n<img src=x>'
    card = (export_file(file, tmp_path / name).path / "README.md").read_text()
    before, code, _ = card.replace("\n```python", "\n```").split("\n```\n")
    assert not any(mark in before for mark in ("<", "a|b", "[x]", "\x1b", "`"))
    assert "script" in before and code.endswith(f"model={name!r})")

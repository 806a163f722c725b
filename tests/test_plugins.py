import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import uer
from tests.support import PLUGIN, ROOT, SAMPLES, TINY, flags, losses, train, weights, write
from uer.registry import TARGETS

SOP = (ROOT / "examples/sop.py").read_text()


def example(name):
    return ROOT / f"examples/{name}.py"


def test_every_kind_of_component_works_in_spawned_processes(cli):
    own = {"layout": "shouted", "tokenizer": "pairs", "processes_num": 2, "target": "shouted"}
    own |= {"encoder": "bag", "bag_scale": 2, "optimizer": "sgd", "momentum": 0.5}
    words = flags(**TINY | own, plugin=PLUGIN, corpus_path=SAMPLES["documents"], world_size=2)
    assert cli("pretrain", *words, "--total_steps", 3)[0] == 0
    model = uer.load("out/model.bin")
    assert {name: model.settings[name] for name in ("bag_scale", "momentum")} == {
        "bag_scale": 2,
        "momentum": 0.5,
    }
    assert "TH" in model.tokenizer.pieces
    assert "scales the running mean" in cli("pretrain", "--plugin", PLUGIN, "--help")[1]


def test_a_plugin_that_only_names_a_combination_reaches_other_processes(samples):
    plugin = write("both.py", "import uer\nuer.register_combination('both', 'mlm', 'cls')")
    assert (
        "loss_cls" in train(samples["labelled"], plugin=plugin, target="both", world_size=2).metrics
    )


def test_plugins_by_module_name_and_by_entry_point(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    write("by_name.py", SOP.replace('target("sop"', 'target("named"'))
    write("installed.py", SOP.replace('target("sop"', 'target("installed"'))
    write("mine-1.0.dist-info/METADATA", "Name: mine\nVersion: 1.0\n")
    write("mine-1.0.dist-info/entry_points.txt", "[uer.plugins]\nmine = installed\n")
    uer.preprocess(corpus_path=SAMPLES["documents"], plugin="by_name")
    assert {"named", "installed"} <= set(TARGETS)
    for missing in ("no_such_module", "no_such_file.py"):
        with pytest.raises(uer.UerError, match="no such"):
            uer.preprocess(plugin=missing)


def test_a_notebook_cell_can_run_again_but_cannot_reach_other_processes(documents):
    exec(SOP, {"__name__": "cell"})
    train(documents, target="sop")
    exec(SOP.replace("< 0.5", "< 2"), {"__name__": "cell"})
    with pytest.raises(uer.UerError, match="source has changed"):
        train(documents, target="sop")
    model = train(documents, target="sop", overwrite=True, learning_rate=3e-3)
    assert model.metrics["acc_sop"] == 1
    with pytest.raises(uer.UerError, match="Move it to a file"):
        train(documents, "two.bin", target="sop", world_size=2)
    with pytest.raises(uer.UerError, match=r"taken by uer\.targets\.mlm"):
        exec(SOP.replace('target("sop"', 'target("mlm"'), {"__name__": "cell"})


def test_opening_a_model_imports_nothing_and_its_encoder_works(documents):
    plugin = write("mine.py", SOP + "open('imported', 'w').close()\n")
    wanted = train(documents, target="sop", plugin=plugin).embed("the sea").tolist()
    os.remove("imported")
    code = "import uer; m = uer.load('model.bin'); print(m.embed('the sea').tolist()); m.network"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == str(wanted)
    assert "pass it as --plugin" in done.stderr
    assert not Path("imported").exists()


def test_sentinels_need_no_new_dataset_and_can_be_generated(documents):
    run = {"plugin": example("span_corruption"), "target": "span_corruption", "sentinels_num": 4}
    model = train(documents, **run, total_steps=40, learning_rate=3e-3)
    assert model.tokenizer.pieces[-4:] == [f"<extra_id_{n}>" for n in range(4)]
    assert model.generate("the <extra_id_0> runs to the sea").startswith("<extra_id_0>")
    assert model.evaluate(documents)["loss"] < losses()[0]
    assert len(
        train(documents, "next.bin", target="mlm", pretrained_model_path="model.bin").tokenizer
    ) == len(model.tokenizer)


DECLARING = """
import uer
from uer.targets.cls import ClsDataLoader, ClsOptions

class Loader(ClsDataLoader):
    term = "mine"

class Loss(uer.Loss):
    head_form, label_column, input_columns = "classifier", "label", ("title", "body")

    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.head = uer.SequenceHead(encoder, len(schema.names["label"]))

    def forward(self, hidden, batch):
        return {"mine": uer.cross_entropy(self.head(hidden["mine"]), batch.labels["mine"])}

    def predict(self, inputs, predictor):
        examples = (each.predict("mine", 0, at=0) for each in predictor.frame(inputs))
        for logits in predictor.map(examples, lambda hidden, _: self.head(hidden["mine"])):
            yield {"label": logits.softmax(0).max().item()}

uer.register_target("mine", Loader, Loss, options=ClsOptions)
"""


def test_a_plugin_declares_its_prediction_its_columns_and_its_export(samples, cli):
    import transformers

    plugin = write("mine.py", DECLARING)
    model = train(samples["labelled"], plugin=plugin, target="mine", learning_rate=0.01)
    write("in.csv", "body,id,title\nis dull,1,the film\n")
    words = ["--plugin", plugin, "--load_model_path", "model.bin", "--precision", "fp32"]
    ours = cli("predict", *words, "--test_path", "in.csv")[1].split()[1]
    pipeline = transformers.pipeline(
        "text-classification", str(model.export("folder")), device="cpu"
    )
    theirs = pipeline({"text": "the film", "text_pair": "is dull"})
    assert theirs["label"] in model.schema.names["label"]
    assert float(ours) == pytest.approx(theirs["score"], abs=1e-5)


def test_simcse_shares_its_pool_and_never_shrinks_it(documents, capfd):
    run = {
        "plugin": example("simcse"),
        "target": "simcse",
        "dropout": 0,
        "view_mask_rate": 0.3,
        "learning_rate": 1e-3,
    }
    train(documents, "one.bin", **run)
    train(documents, **run, batch_size=4, world_size=2, quiet=False)
    assert "each has 7 others as negatives" in capfd.readouterr().out
    assert losses() == pytest.approx(losses("one.bin"), abs=1e-4)
    with pytest.raises(uer.UerError, match="shrink their pool from 8 to 4"):
        train(documents, "other.bin", **run, batch_size=4, accumulation_steps=2)


def test_the_teacher_follows_is_saved_and_is_neither_optimized_nor_exported(documents):
    run = {
        "plugin": example("data2vec"),
        "target": "data2vec",
        "teacher_decay": 0.5,
        "teacher_final_decay": 0.5,
        "init": "modern",
        "scheduler": "bert",  # Its first update has a rate of 0, so the teacher's start shows.
    }
    model = train(documents, **run, save_checkpoint_steps=1, learning_rate=0.01)
    name = "stack.layers.0.feed_forward.up.weight"
    student, teacher = f"encoder.{name}", f"loss.data2vec.teacher.{name}"
    torch.testing.assert_close(
        weights()[teacher], (weights("model.bin-3")[teacher] + weights()[student]) / 2
    )
    words = "embedding.word.weight"
    assert weights("model.bin-1")[f"loss.data2vec.teacher.{words}"].equal(
        weights("model.bin-1")[f"encoder.{words}"]
    )
    optimized = torch.load("model.bin-4", weights_only=True)["optimizer"]
    assert (student in optimized, teacher in optimized) == (True, False)
    assert not model.network.train().loss["data2vec"].teacher.training
    model.export("folder")
    assert b"teacher" not in Path("folder/model.safetensors").read_bytes()


def test_entities_are_masked_whole_at_a_rising_rate_across_windows():
    from tests.support import source
    from uer.data.stream import build_examples

    rows = [{"text": "a b cd e f g " * 5, "tags": "O B-X I-X O B-Y O " * 5}] * 40
    vocabulary = write("v.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\n##d\ne\nf\ng")
    dataset = uer.preprocess(
        rows, plugin=example("entity_masking"), target="entity_masking", vocab_path=vocabulary
    )
    examples, shares = source(dataset, "entity_masking", seq_length=9), []
    for progress in (0, 1):
        built = build_examples(examples, range(len(examples)), 0, progress)
        hidden = [[n for n in e.terms["entity"].labels if n in (6, 7, 8)] for e in built]
        assert {tuple(each) for each in hidden} == {(), (6, 7, 8)}
        shares.append(sum(map(bool, hidden)) / len(hidden))
    assert shares == pytest.approx([0.1, 0.5], abs=0.08)


def test_a_label_can_read_several_positions():
    from tests.support import random_examples, shaken

    encoder = shaken(
        uer.TransformerEncoder(uer.TransformerOptions(hidden_size=8, layers_num=1), 50)
    )
    examples = random_examples([9, 4, 7])
    for example, at in zip(examples, ([[1, -1], [2, 5]], [], [[0, 6]]), strict=True):
        example.predict("edges", [1] * len(at), at)
    batch = uer.collate(examples)
    wanted = encoder(batch)[torch.tensor([[1, 8], [2, 5], [13, 19]])]
    torch.testing.assert_close(encoder.read(batch)["edges"], wanted)


def test_held_out_examples_ignore_a_plugins_masking_flags(documents):
    run = {
        "plugin": example("electra"),
        "target": "electra",
        "valid_fraction": 0.2,
        "total_steps": 1,
    }
    for rate in (0.1, 0.5):
        train(documents, f"{rate}.bin", **run, mask_rate=rate)
    assert losses("0.1.bin", "valid")[0] == losses("0.5.bin", "valid")[0]
    assert losses("0.1.bin") != losses("0.5.bin")


def test_the_root_tokenizer():
    special = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
    typed = {"plugin": example("hebrew_roots"), "tokenizer": "roots"}
    dataset = uer.preprocess(
        ["katab"], vocab_path=write("v.txt", special + "#a###\n#a#a#\nkt\nktb"), **typed
    )
    assert dataset.schema.tokenizer.decode(dataset.tokens) == "ktb #a#a#"
    words = [f"{a}o{b}e{c}" for a, b, c in ("ktb", "lmd", "shr", "gdl")] + ["שלום", "x#y" * 40]
    dataset = uer.preprocess([" ".join(words)] * 3, vocab_size=120, **typed)
    tokenizer = dataset.schema.tokenizer
    assert (dataset.summary["unknown_rate"], len(tokenizer) <= 120) == (0, True)
    assert tokenizer.encode("שלום") == tokenizer.encode("שלומ")
    for word in words[:4]:
        assert sorted(
            tokenizer.decode(tokenizer.encode(word)).replace("#", "").replace(" ", "")
        ) == sorted(word)

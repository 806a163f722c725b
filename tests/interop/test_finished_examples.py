import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from tensorboard.summary.writer.record_writer import RecordWriter

import uer
from tests.support import SPECIAL, assert_identical, epoch, metrics, shared, train, unmasked, write
from uer.commands.run.datasets import schema_of_ids
from uer.data.dataset import Dataset
from uer.interop.conversion import Conversion
from uer.interop.uerpy.datasets import open_pickles
from uer.settings import Settings

CLS, SEP, MASK = 2, 3, 4
PAIR, MASKED = [CLS, 5, 6, SEP, 7, SEP], [CLS, 5, MASK, SEP, 7, SEP]
SEGMENTS = [0, 0, 0, 0, 1, 1]


@pytest.fixture(autouse=True)
def vocabulary(in_scratch_folder):
    write("vocab.txt", "\n".join([*SPECIAL, *"abcdefgh", "##i", "##j"]))


def padded(ids, length=8):
    return [*ids, *[0] * (length - len(ids))]


def pickles(*records, name="theirs.pt"):
    return str(write(name, b"".join(pickle.dumps(record, 3) for record in records)))


def field(number, payload):
    """Protocol buffers by hand, so that the reader's own message types are not the oracle."""
    size = len(payload)
    return (
        bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])])
        + payload
    )


def tfrecord(name, count=1, **changes):
    Path(name).parent.mkdir(exist_ok=True)
    with open(name, "wb") as file:
        for number in range(count):
            features = {
                "input_ids": padded([CLS, 5 + number % 8, *MASKED[2:]]),
                "input_mask": padded([1] * 6),
                "segment_ids": padded(SEGMENTS),
                "masked_lm_positions": [2, 0],
                "masked_lm_ids": [6, 0],
                "next_sentence_labels": [1 - number % 2],
            } | changes
            lists = {k: field(3, field(1, bytes(v))) for k, v in features.items() if v is not None}
            lists["masked_lm_weights"] = field(2, field(1, struct.pack("<2f", 1, 0)))
            entries = (field(1, field(1, k.encode()) + field(2, v)) for k, v in lists.items())
            RecordWriter(file).write(field(1, b"".join(entries)))
    return name


def converted(path, targets=(), **given):
    job = Conversion([str(path)], targets)
    schema = schema_of_ids(job, Settings({"vocab_path": "vocab.txt"} | given), None)
    return job.build(schema, Path("unsaved.pt"), quiet=True)


def served(dataset, **typed):
    defaults = dict(dataset.content["defaults"])
    return epoch(dataset, defaults.pop("target"), **defaults | typed)


def plain(example):
    terms = {
        t: (p.labels.tolist(), p.at is not None and p.at.tolist()) for t, p in example.terms.items()
    }
    return example.tokens.tolist(), terms


SEG = padded([1, 1, 1, 1, 2, 2])
BERT = MASKED, {"mlm": ([6], [2]), "nsp": ([1], [0])}
BILM = [5, 6], {"bilm": ([[6, 0], [SEP, 0], [CLS, 1], [5, 1]], [0, 1, 0, 1])}
S2S = [CLS, 5, 6, SEP], {"s2s": ([7, 8, 9, SEP], False)}
TWO = padded([1, 1])


@pytest.mark.parametrize(
    ("record", "target", "wanted"),
    [
        ([(padded(MASKED), padded([0, 0, 6]), 1, SEG)], "bert", BERT),
        ([(padded(PAIR), 0, SEG)], "nsp", (PAIR, {"nsp": ([0], [0])})),
        ([(padded([5, MASK]), padded([0, 6]), TWO)], "mlm", ([5, MASK], {"mlm": ([6], [1])})),
        ([(padded([5, 6]), padded([6, 7]), TWO)], "lm", ([5, 6], {"lm": ([6, 7], [0, 1])})),
        ([(padded([5, 6]), padded([6, SEP]), padded([CLS, 5]), TWO)], "bilm", BILM),
        ([(padded([5, 6]), padded([7, 8, 9]), TWO)], "s2s", S2S),
        (((MASKED, 2), [(2, 6)], 1, [4, 6]), "bert", BERT),
        ((([CLS, MASK, SEP], 5), [(1, 6)], [3]), "mlm", ([CLS, MASK, SEP], {"mlm": ([6], [1])})),
        ((([CLS, 5, SEP], 6), [3]), "lm", ([CLS, 5], {"lm": ([5, SEP], [0, 1])})),
        ((([5, 6], 6), [6, SEP], [CLS, 5], [2]), "bilm", BILM),
        ((([CLS, 5, 6, SEP], 4), ([CLS, 7, 8, 9, SEP], 4), [4]), "s2s", S2S),
    ],
)
def test_each_kind_of_instance_is_recognised_and_served(record, target, wanted):
    dataset = converted(pickles(record), [target])
    defaults = dataset.content["defaults"]
    assert (defaults["target"], defaults["seq_length"]) == ([target], 8)
    (example,) = served(dataset)
    assert plain(example) == wanted
    if target in ("bert", "nsp"):
        assert example.segments.tolist() == SEGMENTS
    if target == "s2s":
        assert example.decoder_tokens.tolist() == [CLS, 7, 8, 9]


def test_labelled_instances_become_a_labelled_dataset():
    dataset = converted(pickles(((PAIR, 2), 10, [4, 2]), (([CLS, 8], 6), 2, [2])))
    assert dataset.schema.names == {"label": ["10", "2"]}
    wanted = [(PAIR, {"cls": ([0], [0])}), ([CLS, 8, SEP], {"cls": ([1], [0])})]
    assert [*map(plain, served(dataset))] == wanted


def test_unmasked_instances_get_fresh_masks_of_whole_words():
    ids = [CLS, 5, 13, 14, SEP, 7, 13, 14, SEP]
    dataset = converted(pickles(*[((ids, 0), 1, [5, 9])] * 20))
    examples = served(dataset, whole_word_masking=True, mask_rate=0.7)
    assert {tuple(e.terms["mlm"].at) for e in examples} == {(1, 2, 3), (5, 6, 7)}
    assert all(unmasked(e).tolist() == ids and e.terms["nsp"].labels == 1 for e in examples)


def test_empty_instances_are_counted_and_left_out():
    empty = padded([]), padded([]), padded([])
    dataset = converted(pickles([empty, (padded([5, 6]), padded([6, 7]), TWO)]))
    assert (len(served(dataset)), dataset.summary["left_out"]) == (1, {"empty examples": 1})


def test_tfrecord_examples_are_served_as_they_are():
    (example,) = served(converted(tfrecord("a.tfrecord")))
    assert (plain(example), example.segments.tolist()) == (BERT, SEGMENTS)
    (example,) = served(converted(tfrecord("b.tfrecord", next_sentence_labels=None)))
    assert [*example.terms] == ["mlm"]


@pytest.mark.parametrize(
    "paths", ["shards", "shards/*.tfrecord", ["shards/a.tfrecord", "shards/b.tfrecord"]]
)
def test_shards_are_one_dataset_of_which_nothing_is_held_out(paths, capsys):
    tfrecord("shards/a.tfrecord", 3), tfrecord("shards/b.tfrecord", 4), write("shards/README", "x")
    model = train(paths, vocab_path="vocab.txt", total_steps=1, seq_length=5, quiet=False)
    printed = capsys.readouterr().out
    assert ": 7 examples, 42 tokens" in printed
    assert "repeats its text in several examples, so none is held out" in printed
    assert (model.target, model.settings["seq_length"]) == ("bert", 8)


def test_a_run_resumes_on_the_conversion_that_it_left():
    given = {"vocab_path": "vocab.txt", "save_checkpoint_steps": 2}
    given["valid_dataset_path"] = pickles(((MASKED, 2), [(2, 6)], 1, [4, 6]))
    train(tfrecord("a.tfrecord", 20), **given)
    assert {"loss_mlm", "loss_nsp"} <= metrics(split="valid")[-1].keys()
    stamp = os.stat("model.bin.dataset.pt").st_mtime_ns
    os.rename("model.bin", "whole.bin")
    Path("model.bin-4").unlink(missing_ok=True)
    train("a.tfrecord", **given)
    assert_identical("model.bin", "whole.bin")
    assert os.stat("model.bin.dataset.pt").st_mtime_ns == stamp
    # Only the answers differ.
    with pytest.raises(uer.UerError, match="training data differs"):
        train(tfrecord("a.tfrecord", 20, masked_lm_ids=[7, 0]), **given)


def test_two_processes_train_as_one_does():
    given = {"vocab_path": "vocab.txt", "dropout": 0, "total_steps": 2}
    train(tfrecord("a.tfrecord", 20), "one.bin", **given)
    train("a.tfrecord", "two.bin", **given, world_size=2, batch_size=4)
    one, two = ([line["loss"] for line in metrics(name)] for name in ("one.bin", "two.bin"))
    assert two == pytest.approx(one, abs=1e-5)


def test_a_pretrained_model_supplies_the_vocabulary_and_a_target_takes_its_part():
    train(tfrecord("a.tfrecord", 4), "first.bin", vocab_path="vocab.txt", total_steps=1)
    train("a.tfrecord", pretrained_model_path="first.bin", target="mlm", total_steps=1)
    assert [key for key in metrics()[0] if key.startswith("loss_")] == ["loss_mlm"]
    assert Dataset.open("model.bin.dataset.pt").summary["records"] == 4


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def flipped(path, at):
    content = bytearray(Path(path).read_bytes())
    content[at] ^= 1
    return write(path, bytes(content))


def cut(path):
    return write(path, Path(path).read_bytes()[:-3])


GOOD = ([CLS, 5, SEP], 5), [3]


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (lambda: tfrecord("a"), {"vocab_path": None}, "as --vocab_path"),
        (lambda: tfrecord("a", input_ids=padded([CLS, 15])), {}, "the id 15"),
        (lambda: tfrecord("a", masked_lm_ids=[99, 0]), {}, "the id 99"),
        (lambda: tfrecord("a", input_ids=padded([9])), {}, r"\[CLS\] is 2"),
        (lambda: tfrecord("a", segment_ids=None), {}, "lacks segment_ids"),
        (lambda: tfrecord("a"), {"target": "lm"}, "for --target bert"),
        (lambda: flipped(tfrecord("a", 2), -9), {}, "damaged"),
        (lambda: cut(tfrecord("a", 2)), {}, "damaged"),
        (lambda: cut(pickles(GOOD, GOOD)), {}, "damaged"),
        (lambda: pickles(GOOD, (Payload(),)), {}, "pickled code"),
        (lambda: pickles({"text": "a"}), {}, "not a UER-py dataset"),
        (lambda: pickles(*[GOOD] * 300, ("a",)), {}, "instance 301"),
        (lambda: [tfrecord("a"), pickles(GOOD)], {}, "--dataset_weights"),
    ],
)
def test_bad_files(make, given, message):
    with pytest.raises(uer.UerError, match=message):
        train(make(), **{"vocab_path": "vocab.txt"} | given)
    assert not Path("ran").exists()


def as_row(example):
    """The example as UER-py's loader gave it, without padding or unscored positions."""
    row = {"src": example.tokens.tolist()}
    segments = example.segments if example.segments is not None else 0 * example.tokens
    row["seg"] = (segments + 1).tolist()
    for term, (labels, at) in example.terms.items():
        name = f"tgt_{term}" if len(example.terms) > 1 else "tgt"
        if term == "bilm":
            row["tgt_forward"], row["tgt_backward"] = labels[:, 0].reshape(2, -1).tolist()
        elif term in ("mlm", "lm"):
            row[name] = np.trim_zeros(np.bincount(at, labels).astype(int), "b").tolist()
        else:
            row[name] = labels.tolist() if term == "s2s" else labels.item()
    return row


@pytest.mark.parametrize(
    "name",
    [f"2019/{name}" for name in ("bert", "nsp", "mlm", "lm", "bilm", "cls", "s2s")]
    + [f"2024/{name}" for name in ("bert", "mlm", "lm", "bilm", "cls", "mt")]
    + ["2024/bert_dynamic", "2024/mlm_dynamic"],
)
def test_recorded_datasets(name):
    path, folder = shared(f"uer-py/datasets/{name}.pt"), shared("uer-py")
    golden = json.loads(path.with_suffix(".json").read_text())
    given = {"tgt_vocab_path": folder / "tgt_vocab.txt"} if name == "2024/mt" else {}
    dataset = converted(path, vocab_path=folder / "vocab.txt", **given)
    target = name[5:].removesuffix("_dynamic").replace("mt", "s2s")
    assert dataset.content["defaults"]["target"] == [target]
    examples = served(dataset)
    assert len(examples) == golden["instances"]
    if golden["rows"] is None:
        assert [unmasked(e).tolist() for e in examples] == [r[0][0] for r in golden["records"]]
        return
    # These two become texts, which our own loaders frame.
    read = open_pickles(path, ()).examples() if target in ("cls", "s2s") else examples
    for example, ours, row in zip(read, examples, golden["rows"], strict=True):
        row = {k: np.trim_zeros(v, "b") if isinstance(v, list) else v for k, v in row.items()}
        if name == "2024/lm":  # Their last position was scored against padding.
            row |= {key: row[key][: len(row["tgt"])] for key in ("src", "seg")}
        if name == "2024/mt":
            assert ours.terms["s2s"].labels.tolist() == row["tgt_out"]
            assert ours.decoder_tokens.tolist() == row["tgt_in"][: len(row["tgt_out"])]
            row = {"src": row["src"], "seg": row["seg"], "tgt": [101, *row["tgt_out"]]}
        assert as_row(example) == row


def test_recorded_tfrecord():
    vocab_path = shared("vocab/google_uncased_en_vocab.txt")
    examples = served(converted(shared("tfrecord/bert_sample.tfrecord"), vocab_path=vocab_path))
    batch = uer.collate(examples)
    sums = [batch.tokens.sum(), batch.segments.sum(), *(v.sum() for v in batch.labels.values())]
    assert [*map(int, sums)] == [27_706_849, 3_201, 4_475_649, 32]
    assert (len(batch.tokens), batch.counts) == (6_207, {"mlm": 922, "nsp": 60})
    assert sum(example.terms["mlm"].at.sum() for example in examples) == 51_446

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import uer
from tests.support import SPECIAL, shared, train, weights, write
from uer.commands.flags import read_settings
from uer.interop.loading import open_model_with

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WORDS = [*SPECIAL, *"abcdefghijklmno"]
WIDTH, HEADS = 8, 2
TABLES = {
    2019: ("word_embedding", "position_embedding", "segment_embedding"),
    2024: ("word.embedding", "pos.embedding", "seg.embedding"),
}


def state_dict(year, heads, gated=False):
    """One layer with random weights, under their names."""
    linear = {f"self_attn.linear_layers.{i}": (WIDTH, WIDTH) for i in range(3)}
    linear |= {"self_attn.final_linear": (WIDTH, WIDTH), "feed_forward.linear_2": (WIDTH, 12)}
    linear |= {f"feed_forward.linear_{n}": (12, WIDTH) for n in ("1", "gate")[: 1 + gated]}
    modules = {f"encoder.transformer.0.{name}": shape for name, shape in linear.items()}
    modules |= {f"encoder.transformer.0.layer_norm_{n}": None for n in (1, 2)}
    modules |= {"embedding.layer_norm": None} | heads
    rows = zip(TABLES[year], (len(WORDS), 32, 3), strict=True)
    shapes = {f"embedding.{name}.weight": (count, WIDTH) for name, count in rows}
    for name, shape in modules.items():
        leaves = {"weight": shape, "bias": shape[:1]} if shape else {"gamma": WIDTH, "beta": WIDTH}
        shapes |= {f"{name}.{leaf}": size for leaf, size in leaves.items()}
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(size, generator=generator) / 2 for name, size in shapes.items()}


def mlm_head(year):
    names = ("mlm_linear_1", "layer_norm", "mlm_linear_2")
    names = names if year == 2019 else ("mlm.linear_1", "mlm.layer_norm", "mlm.linear_2")
    shapes = ((WIDTH, WIDTH), None, (len(WORDS), WIDTH))
    return {f"target.{name}": shape for name, shape in zip(names, shapes, strict=True)}


def saved(tensors, **config):
    write("theirs/config.json", json.dumps({"heads_num": HEADS} | config))
    write("theirs/vocab.txt", "\n".join(WORDS))
    torch.save(tensors, "theirs/model.bin", _use_new_zipfile_serialization=False)
    return "theirs/model.bin"


def linear(tensors, name, x):
    return F.linear(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"])


def their_states(tensors, year, ids, seg, causal=False):
    def norm(name, x):
        normed = (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6)
        return tensors[f"{name}.gamma"] * normed + tensors[f"{name}.beta"]

    def layer(name, x):
        return linear(tensors, f"encoder.transformer.0.{name}", x)

    word, position, segment = (tensors[f"embedding.{name}.weight"] for name in TABLES[year])
    x = norm("embedding.layer_norm", word[ids] + position[: len(ids)] + segment[seg])
    qkv = [layer(f"self_attn.linear_layers.{i}", x).view(len(ids), HEADS, -1) for i in range(3)]
    attended = F.scaled_dot_product_attention(*(t.transpose(0, 1) for t in qkv), is_causal=causal)
    x = x + layer("self_attn.final_linear", attended.transpose(0, 1).flatten(1))
    x = norm("encoder.transformer.0.layer_norm_1", x)
    inner = layer("feed_forward.linear_1", x)
    is_gated = any("gate" in name for name in tensors)
    inner = F.gelu(layer("feed_forward.linear_gate", x)) * inner if is_gated else F.gelu(inner)
    return norm("encoder.transformer.0.layer_norm_2", x + layer("feed_forward.linear_2", inner))


IDS, SEG = [2, 7, 9, 3, 11, 3], [1, 1, 1, 1, 2, 2]


def example():
    return uer.Example(np.array(IDS), np.array(SEG) - 1)


@pytest.mark.parametrize(("year", "target"), [(2019, "mlm"), (2019, "lm"), (2024, "mlm")])
def test_a_checkpoint_with_its_files_beside_it_gives_their_states(year, target):
    head = mlm_head(year) if target == "mlm" else {"target.output_layer": (len(WORDS), WIDTH)}
    tensors = state_dict(year, head, gated=year == 2024)
    model = uer.load(saved(tensors), device="cpu", precision="fp32")
    assert model.target == target
    theirs = their_states(tensors, year, IDS, SEG, causal=target == "lm")
    torch.testing.assert_close(model.encoder(uer.collate([example()])), theirs, atol=1e-4, rtol=0)


def test_classes_keep_their_labels():
    head = {"target.cls.linear_1": (WIDTH, WIDTH), "target.cls.linear_2": (12, WIDTH)}
    tensors = state_dict(2024, head)
    model = uer.load(saved(tensors), device="cpu", precision="fp32")
    state = torch.randn(1, WIDTH)
    theirs = linear(
        tensors, "target.cls.linear_2", linear(tensors, "target.cls.linear_1", state).tanh()
    )
    labels = model.schema.names["label"]
    assert labels == sorted(labels)
    ours = model.network.loss["cls"].head(state)
    torch.testing.assert_close(ours, theirs[:, [*map(int, labels)]])


@pytest.mark.parametrize("equal", [False, True])
def test_training_continues_and_ties_only_equal_tensors(equal):
    tensors = state_dict(2024, mlm_head(2024))
    if equal:
        tensors["target.mlm.linear_2.weight"] = tensors["embedding.word.embedding.weight"].clone()
    path = saved(tensors, tie_weights=True, data_processor="mlm", embedding=["word", "pos", "seg"])
    config = Path("theirs/config.json").rename("c.json")
    vocabulary = Path("theirs/vocab.txt").rename("v.txt")
    uer.preprocess(["abc def", "ghi jkl"], tokenizer="char", vocab_path=vocabulary)
    given = {"config_path": config, "vocab_path": vocabulary, "pretrained_model_path": path}
    model = train("dataset.pt", **given, hidden_size=None, layers_num=None, learning_rate=0)
    assert (model.target, model.settings["tie_weights"]) == ("mlm", equal)
    assert torch.equal(weights()["loss.mlm.head.weight"], tensors["target.mlm.linear_2.weight"])
    words = weights()["encoder.embedding.word.weight"]
    assert torch.equal(words, tensors["embedding.word.embedding.weight"])


def test_export_keeps_the_states():
    tensors = state_dict(2019, mlm_head(2019))
    model = uer.load(uer.export(saved(tensors), "exported"), device="cpu", precision="fp32")
    theirs = their_states(tensors, 2019, IDS, SEG)
    torch.testing.assert_close(model.encoder(uer.collate([example()])), theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({"encoder.rnn.weight_ih_l0": torch.ones(2)}, {}, "with encoder.rnn"),
        ({"embedding.pos.embedding.weight": None}, {}, "lacks.*position"),
        ({"encoder.transformer.0.self_attn.final_linear.bias": None}, {}, "lacks.*output.bias"),
        ({"encoder.linear.weight": torch.ones(WIDTH, WIDTH)}, {}, "projection.*does not fit"),
        ({"embedding.word.embedding.weight": torch.ones(21, WIDTH)}, {}, "21 tokens"),
        ({}, {"layers_num": 2}, "has layers_num 1"),
        ({}, {"has_residual_attention": True}, "has_residual_attention"),
        ({}, {"layernorm": "t5"}, "layernorm t5"),
    ],
)
def test_what_would_not_give_their_states_is_refused(changes, config, message):
    tensors = {k: v for k, v in (state_dict(2024, {}) | changes).items() if v is not None}
    with pytest.raises(uer.UerError, match=message):
        uer.load(saved(tensors, **config))


def test_heads_are_never_guessed():
    path = saved(state_dict(2019, {}))
    Path("theirs/config.json").unlink()
    with pytest.raises(uer.UerError, match="--config_path"):
        uer.load(path)


def recorded(name):
    folder = shared(f"uer-py/models/{name}")
    given = {"config_path": folder / "config.json", "vocab_path": shared("uer-py/vocab.txt")}
    return folder, uer.Model(
        open_model_with(str(folder / "model.bin"), read_settings(given)).file, "cpu", "fp32"
    )


@pytest.mark.parametrize(
    ("name", "losses"),
    [
        ("2019/bert_bert", {"mlm": "loss_mlm", "nsp": "loss_nsp"}),
        ("2019/bert_mlm", {"mlm": "loss"}),
        ("2019/gpt_lm", {"lm": "loss"}),
        ("2019/bert_nsp", {}),
        ("2019/bert_cls", {"cls": "loss"}),
        ("2024/bert", {"mlm": "loss_mlm", "nsp": "loss_nsp"}),
        ("2024/albert", {"mlm": "loss_mlm", "nsp": "loss_nsp"}),
        ("2024/gpt2", {"lm": "loss_without_pad_targets"}),
    ],
)
@torch.no_grad()
def test_recorded_outputs(name, losses):
    folder, model = recorded(name)
    io = safetensors.torch.load_file(folder / "io.safetensors")
    real, examples = io["seg"] > 0, []
    for row, kept in enumerate(real):
        examples.append(uer.Example(io["src"][row, kept].numpy(), io["seg"][row, kept].numpy() - 1))
        for term in losses:
            labels = io.get(f"tgt_{term}", io.get("tgt"))[row].numpy()
            at = labels.nonzero()[0] if labels.ndim else 0
            examples[-1].predict(term, labels[at] if labels.ndim else labels, at=at)
    batch = uer.collate(examples)
    torch.testing.assert_close(model.encoder(batch), io["encoder_output"][real], atol=1e-4, rtol=0)
    assert model.file.has_targets == bool(losses)
    expected = json.loads((folder / "expected.json").read_text())
    for term, key in losses.items():
        loss = model.network(batch)[term].loss / batch.counts[term]
        assert loss.item() == pytest.approx(expected[key], abs=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "2019/lstm_lm",
        "2019/gru_lm",
        "2019/bilstm_bilm",
        "2019/lstm_bidirectional",
        "2019/cnn",
        "2019/gatedcnn",
        "2019/attn",
        "2019/rcnn",
        "2019/crnn",
        "2019/sub_avg",
        "2019/sub_lstm",
        "2019/sub_cnn",
        "2024/transformer_mt",
        "2024/t5_v1_1",
    ],
)
def test_other_recorded_models_are_refused_by_name(name):
    with pytest.raises(uer.UerError, match=r"with (encoder|decoder)\.\w+, which UER cannot import"):
        recorded(name)

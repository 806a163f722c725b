import copy

import numpy as np
import pytest
import torch

import uer
from tests.support import SAMPLES, numbered, random_examples, shaken, train, write
from uer.data.dataset import Dataset
from uer.data.holdout import hold_out
from uer.model import architecture
from uer.nn import attention as attention_module
from uer.nn.initialisation import FastStart
from uer.nn.token_counts import TokenCounts

WITH_TEACHER = """
import uer
from uer.targets.mlm import MlmDataLoader, MlmLoss, MlmOptions

class Loss(MlmLoss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        trained = uer.load("teacher.bin", precision="fp32").network.requires_grad_(TRAINABLE)
        self.teacher, self.teacher_head = trained.encoder, trained.loss["mlm"].head

    def forward(self, hidden, batch):
        logits = self.teacher_head(self.teacher(batch)[batch.at["mlm"]])
        return {"mlm": super().forward(hidden, batch)["mlm"].loss + 0 * logits.sum()}

uer.register_target("mine", MlmDataLoader, Loss, options=MlmOptions)
"""


@pytest.mark.parametrize("trainable", [False, True])
def test_modern_init_leaves_a_loaded_teacher_as_it_is(trainable):
    uer.preprocess(corpus_path=SAMPLES["documents"], quiet=True)
    teacher = train("dataset.pt", "teacher.bin", target="mlm", total_steps=3).network
    plugin = write("mine.py", WITH_TEACHER.replace("TRAINABLE", str(trainable)))
    flags = {"init": "modern", "total_steps": 1, "learning_rate": 1e-9}
    loss = train("dataset.pt", target="mine", plugin=plugin, **flags).network.loss["mine"]
    torch.testing.assert_close(loss.teacher.state_dict(), teacher.encoder.state_dict())
    head = teacher.loss["mlm"].head
    torch.testing.assert_close(loss.teacher_head.state_dict(), head.state_dict())
    dense = loss.head.dense.weight
    torch.testing.assert_close(dense, torch.eye(len(dense)))


def test_a_loaded_teacher_without_an_embedding_norm_keeps_its_words():
    options = uer.TransformerOptions(32, layers_num=1, remove_embedding_layernorm=True)
    teacher = shaken(uer.TransformerEncoder(options, 20))
    before = copy.deepcopy(teacher.state_dict())
    FastStart({}).apply(torch.nn.ModuleList([teacher]))
    torch.testing.assert_close(teacher.state_dict(), before, atol=0, rtol=0)


def test_a_copy_of_the_encoder_stays_a_copy():
    encoder = started({"hidden_size": 32})
    FastStart({}).apply(twin := copy.deepcopy(encoder))
    torch.testing.assert_close(twin.state_dict(), encoder.state_dict(), atol=0, rtol=0)


def started(style, reads_pairs=False):
    torch.manual_seed(0)
    options = uer.TransformerOptions(**{"hidden_size": 256, "layers_num": 2} | style)
    encoder = uer.TransformerEncoder(options, 5000).eval()
    FastStart({}, reads_pairs).apply(encoder)
    return encoder


BOTH_WAYS, BACK = [-1, 1, -2, 2], [-1, -2, -3, -4]
LLAMA = {"position_embedding": "rotary", "remove_transformer_bias": True, "mask": "causal"}
LLAMA |= {"layernorm_kind": "rms", "layernorm_positioning": "pre", "segments_num": 0}
LLAMA |= {"remove_embedding_layernorm": True, "key_value_heads_num": 2}


@pytest.mark.parametrize(
    ("style", "neighbours"),
    [
        ({}, BOTH_WAYS),
        ({"hidden_size": 768, "heads_num": 4, "key_value_heads_num": 2}, BOTH_WAYS),
        ({"mask": "causal", "layernorm_positioning": "pre"}, BACK),
        ({"scale_embedding": True}, BOTH_WAYS),
        ({"position_embedding": "rotary"}, BOTH_WAYS),
        ({"position_embedding": "rotary", "key_value_heads_num": 2}, BOTH_WAYS),
        (LLAMA, BACK),
        (LLAMA | {"query_key_norm": True}, BACK),
        ({"position_embedding": "relative_fixed"}, BOTH_WAYS),
        ({"position_embedding": "relative_learned", "remove_transformer_bias": True}, BOTH_WAYS),
        ({"position_embedding": "relative_buckets", "remove_attention_scale": True}, BOTH_WAYS),
        ({"position_embedding": "relative_buckets", "mask": "causal"}, BACK),
    ],
    ids=str,
)
@torch.no_grad()
def test_each_head_starts_on_one_neighbour(style, neighbours, monkeypatch):
    """With values that mark their position, what a head receives is where it looks."""
    seen, choose = [], attention_module.choose_attention

    def watching(*setup):
        def attend(query, key, value, rate, relative):
            marks = torch.eye(len(value), value.shape[2])[:, None].expand_as(value) * 1e4
            seen.append(choose(*setup)(query, key, marks, rate, relative) / 1e4)
            return seen[-1]

        return attend

    monkeypatch.setattr(attention_module, "choose_attention", watching)
    started(style)(uer.collate(random_examples([64], 5000)))
    for weights, distance in zip(seen[1].transpose(0, 1), neighbours, strict=True):
        shares = {d: weights[:, :64].diagonal(d).mean() for d in range(-6, 7)}
        assert max(shares, key=shares.get) == distance
        assert 0.15 < shares[distance] < 0.95


@pytest.mark.parametrize("style", [{}, {"position_embedding": "rotary"}], ids=str)
@torch.no_grad()
def test_the_first_position_tells_whether_two_texts_share_words(style):
    rng, segments = np.random.default_rng(0), np.arange(40) // 20
    texts = [np.append(2, rng.choice(np.arange(5, 5000), 39, replace=False)) for _ in range(80)]
    for tokens in texts[::2]:
        tokens[rng.choice(np.arange(20, 40), 6, replace=False)] = tokens[3:9]
    batch = uer.collate([uer.Example(tokens, segments) for tokens in texts])

    def best_separation(reads_pairs):
        """The area under the ROC curve of the best channel."""
        first = started(style, reads_pairs)(batch)[::40]
        return (first[::2, None] - first[None, 1::2]).sign().mean((0, 1)).abs().max() / 2 + 0.5

    assert best_separation(True) > 0.95 > 0.8 > best_separation(False)


def text_of_classes(length, seed=0):
    """Six classes of ten tokens follow each other in a circle. Token 60 never occurs."""
    return np.arange(length) % 6 * 10 + np.random.default_rng(seed).integers(10, size=length)


@pytest.mark.parametrize("width", [8, 48, 300])
def test_tokens_with_the_same_neighbours_start_alike(width):
    torch.manual_seed(0)
    vectors = TokenCounts(text_of_classes(60_000), 61).word_vectors(width)
    assert vectors.square().mean() == pytest.approx(1, abs=0.1)
    nearest = (vectors[:60] @ vectors[:60].T).fill_diagonal_(-1e9).argmax(1)
    assert (nearest // 10).tolist() == (torch.arange(60) // 10).tolist()


def test_rounding_does_not_turn_the_vectors():
    """Other thread counts and processors round differently, and must give the same run."""
    counts, results = TokenCounts(text_of_classes(60_000), 61), []
    for error in (0, 1e-7):
        counts._neighbours[0].values.mul_(
            1 + error * torch.randn(len(counts._neighbours[0].values))
        )
        torch.manual_seed(0)
        results.append(counts.word_vectors(32))
    assert 0 < (results[0] - results[1]).abs().max() < 1e-3


@pytest.mark.parametrize("tokens", [[], [3], [3, 3, 3], [1, 2], [1, 2, 1, 2]], ids=str)
def test_next_to_no_text_still_gives_vectors(tokens):
    vectors = TokenCounts(np.array(tokens), 5).word_vectors(16)
    assert vectors.isfinite().all()
    assert vectors.norm(dim=1).min() > 0.1


def test_held_out_text_is_not_counted(monkeypatch):
    monkeypatch.setattr(architecture, "COUNTED_TOKENS", 1000)
    training, held = hold_out(dataset := numbered([[100, 50]] * 40), 0.25)
    counts = architecture.count_tokens(dataset.schema, [training])["tokens"].counts
    assert 700 < counts.sum() < 1300
    assert counts[len(counts) // 2 :].sum() > 300
    assert not counts[held.sampled_text(10**6)[0]].any()


def test_each_side_of_a_translation_starts_from_its_own_counts():
    rows = [{"source": "a b b b", "target": "x x x x x x y"}] * 300
    flags = {"tokenizer": "space", "tgt_tokenizer": "space", "target": "s2s"}
    uer.preprocess(rows, **flags, quiet=True)
    model = train("dataset.pt", total_steps=1, learning_rate=0, valid_fraction=0)
    pieces = Dataset.open("dataset.pt").schema.target_tokenizer.pieces
    shares = dict(zip(pieces, model.network.loss["s2s"].head.bias.exp().tolist(), strict=True))
    assert [shares[p] for p in ("x", "y", "[SEP]")] == pytest.approx(
        [6 / 8, 1 / 8, 1 / 8], abs=0.01
    )


@pytest.mark.parametrize(
    "model",
    [{"config_path": name} for name in ("gpt2/mini", "recipes/llama_mini", "bert/mini")]
    + [{"encoder": name} for name in ("gatedcnn", "lstm", "gru")],
    ids=str,
)
def test_a_causal_model_starts_from_counts_and_near_a_blind_guess(documents, model):
    flags = {"target": "lm", "hidden_size": 256, "total_steps": 1, "valid_dataset_path": documents}
    model = train(documents, **model, **flags, learning_rate=0)
    assert model.history[0]["loss"] < np.log(len(model.tokenizer)) + 2
    assert model.encoder.embedding.word.weight.std() > 0.07


def test_a_plugins_encoder_starts_fast_but_keeps_vectors_of_its_own():
    encoders = [uer.TransformerEncoder(uer.TransformerOptions(32, layers_num=1), 99) for _ in "ab"]
    plain, with_vectors = encoders
    plain.extra = torch.nn.Linear(32, 32)
    own = with_vectors.embedding.word.weight.data.normal_(std=0.4).clone()
    FastStart({}).apply(torch.nn.ModuleList(encoders))
    assert not plain.stack.layers[0].attention.output.weight.any()
    assert torch.equal(with_vectors.embedding.word.weight, own)


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"position_embedding": "rotary"},
        {"position_embedding": "rotary", "attention_head_size": 128},
        {"position_embedding": "relative_learned", "attention_head_size": 7},
        {"emb_size": 16, "parameter_sharing": True},
    ],
    ids=str,
)
def test_no_weight_stays_at_zero(documents, style):
    model = train(documents, hidden_size=64, heads_num=4, max_seq_length=24, **style)
    for name, weight in model.encoder.stack.named_parameters():
        assert weight.dim() == 1 or weight.any(1).all(), name

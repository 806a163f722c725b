import collections
import itertools

import numpy as np
import pytest
import torch

import uer
from tests.support import SAMPLES, SPECIAL, shaken, train
from tests.support import write as write_file
from uer.data.schema import Schema
from uer.model.architecture import Architecture
from uer.nn.search import GenerationOptions
from uer.settings import Settings
from uer.text.choice import TokenizerChoice

CLS, SEP = 2, 3
MODELS = [
    {"target": "lm"},
    {"target": "lm", "position_embedding": "rotary", "local_window": 2, "parameter_sharing": True},
    {"target": "lm", "position_embedding": "relative_learned", "relative_distance": 2},
    {"target": "lm", "encoder": "lstm"},
    {"target": "lm", "encoder": "gru"},
    {"target": "lm", "encoder": "gatedcnn"},
    {"target": "s2s"},
    {"target": "s2s", "position_embedding": "rotary", "layernorm_positioning": "pre"},
    {"target": "s2s", "encoder": "bilstm", "decoder": "lstm"},
]


class Writer:
    def __init__(self, typed, letters="abcdefghijkl"):
        vocabulary = write_file("v.txt", "\n".join([*SPECIAL, *letters]))
        self.tokenizer = TokenizerChoice.of(Settings({"vocab_path": vocabulary})).build([])
        sizes = {"hidden_size": 16, "layers_num": 2, "tie_weights": False, "seq_length": 8}
        torch.manual_seed(0)
        network = shaken(Architecture(Settings(sizes | typed)).network(Schema(self.tokenizer)))
        self.encoder, (self.loss,) = network.encoder, network.loss.values()
        self.loss.head.weight.data *= 4

    @torch.no_grad()
    def write(self, prompts, **options):
        framed = [uer.Example.framed(self.tokenizer, prompt) for prompt in prompts]
        return self.loss.generate_ids(
            self.encoder, framed, GenerationOptions(**options), range(len(prompts))
        )

    @torch.no_grad()
    def from_scratch(self, prompt, written):
        """The next token's log-probabilities, by the forward pass of training."""
        if hasattr(self.loss, "decoder"):
            source = uer.collate([uer.Example(np.array([CLS, *prompt, SEP]))])
            memory = uer.Memory(self.encoder(source), source.layout)
            states = self.loss.decoder(
                uer.collate([uer.Example(np.array([CLS, *written]))]), memory
            )
        else:
            states = self.encoder(uer.collate([uer.Example(np.array([CLS, *prompt, *written]))]))
        return self.loss.head(states[-1]).log_softmax(0)

    def greedy(self, prompt, most):
        written = []
        while (
            len(written) < most
            and (token := self.from_scratch(prompt, written).argmax().item()) != SEP
        ):
            written.append(token)
        return written


PROMPTS = [[], [5, 6, 7], [9] * 11, [12], [8, 14, 6, 5, 10]]


@pytest.mark.parametrize("typed", MODELS, ids=str)
def test_cached_batched_generation_equals_recomputing_from_scratch(monkeypatch, typed):
    writer = Writer(typed)
    wanted = [writer.greedy(prompt, 9) for prompt in PROMPTS]
    assert sum(map(len, wanted)) > 9
    assert writer.write(PROMPTS, max_new_tokens=9) == wanted
    sampled = writer.write(PROMPTS, max_new_tokens=9, temperature=2.0)
    assert sampled != wanted
    if typed["target"] == "lm":  # As for a plugin's encoder, which has no cache of its own.
        monkeypatch.setattr(type(writer.encoder), "extend", uer.Encoder.extend)
        assert writer.write(PROMPTS, max_new_tokens=9, temperature=2.0) == sampled


@pytest.mark.parametrize("typed", MODELS, ids=str)
def test_a_beam_that_is_wide_enough_finds_the_best_text(typed):
    writer, tokens = Writer(typed, "a"), [0, 1, 2, 4, 5]
    for prompt, found in zip(
        [[5], [5, 1, 5]],
        writer.write([[5], [5, 1, 5]], max_new_tokens=3, beam_size=160),
        strict=True,
    ):
        after = {
            p: writer.from_scratch(prompt, p)
            for n in range(3)
            for p in itertools.product(tokens, repeat=n)
        }
        texts = [(*p, SEP) for p in after] + list(itertools.product(tokens, repeat=3))
        best = max(
            texts, key=lambda text: sum(after[text[:n]][t] for n, t in enumerate(text)) / len(text)
        )
        assert found == [token for token in best if token != SEP]


@pytest.mark.parametrize("typed", [{"temperature": 2.0}, {"top_k": 3}, {"top_p": 0.7}])
def test_samples_follow_the_model(typed):
    writer = Writer({"target": "lm"})
    odds = (writer.from_scratch([5], []) / typed.get("temperature", 1)).softmax(0)
    ranked = odds.argsort(descending=True)
    enough = int((odds[ranked].cumsum(0) < typed.get("top_p", 2)).sum()) + 1
    odds[ranked[typed.get("top_k", enough) :]] = 0
    drawn = writer.write([[5]] * 3000, max_new_tokens=1, **typed)
    counts = collections.Counter(text[0] if text else SEP for text in drawn)
    assert [counts[t] / 3000 for t in range(len(odds))] == pytest.approx(
        (odds / odds.sum()).tolist(), abs=0.03
    )


def test_writing_stops_at_the_end_of_the_position_table():
    writer = Writer({"target": "lm", "max_seq_length": 8})
    writer.loss.head.bias.data[SEP] = -99
    assert [len(text) for text in writer.write([[5] * 6, [5]])] == [2, 7]


def test_a_trained_model_translates_its_corpus(samples, cli):
    train(
        samples["parallel"],
        target="s2s",
        hidden_size=64,
        dropout=0,
        total_steps=250,
        batch_size=16,
        learning_rate=3e-3,
        config_path="transformer/mini",
        optimizer="adamw",
        report_steps=250,
    )
    sources = [line.split("\t")[0] for line in SAMPLES["parallel"].read_text().splitlines()[:3]]
    wanted = ["le chat dort.", "le chien mange.", "le chat mange."]
    assert uer.generate("model.bin", sources) == wanted
    write_file("in.txt", "\n".join(sources))
    assert (
        cli(
            "generate", "--load_model_path", "model.bin", "--test_path", "in.txt", "--beam_size", 3
        )[1].splitlines()
        == wanted
    )
    assert uer.load("model.bin").predict(sources) == wanted
    with pytest.raises(uer.UerError, match="such as mlm"):
        uer.fill_mask("model.bin", "a [MASK]")

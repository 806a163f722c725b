"""A plugin that uses every attribute and hook in the manual of release 0.1.0, and no other."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

import uer

CALLED = set()


@uer.register_reader("manual")
class Reader(uer.CorpusReader):
    def read(self, source):
        for row in source.rows(text=uer.Field(("text",)), kind=uer.Field(("kind",))):
            tags = {"size": [str(len(word) > 3) for word in row["text"].split()]}
            yield uer.Line(row["text"], labels={"kind": row["kind"]}, tags=tags)


@dataclass
class Options(uer.MaskingOptions, uer.TextOptions, uer.DecoderOptions):
    mask_rate: float = uer.option(0.4, "declared again, to change its default")
    rate: float = uer.option(0.1, "a share", minimum=0, maximum=1, training_only=True)
    form: Literal["a", "b"] = uer.option("a", "a choice")
    sizes: list[int] = uer.option([1], "a list")
    note: str | None = uer.option(None, "may be left out")


class Loader(uer.RecordDataLoader):
    layouts = ("manual",)
    owns_tokens = True

    def __init__(self, context, options):
        super().__init__(context, options)
        assert self.options.rate == (0.5 if self.training else 0.1)

    def __len__(self):
        return super().__len__() - 1

    @classmethod
    def added_tokens(cls, options):
        return ["<extra>"]

    @classmethod
    def sample_corpus(cls):
        return [{"text": f"the river runs {'far ' * n}", "kind": "ab"[n % 2]} for n in range(12)]

    def check(self):
        CALLED.add("check")

    def notes(self):
        return ["a note of the plugin"]

    def example(self, index, rng):
        record, dataset, tokenizer = self.records[index], self.dataset, self.tokenizer
        (text,) = dataset.texts(record)
        assert text == dataset.document(record) and 0 <= self.progress <= 1
        example = self.frame(text[:2], text[2 : self.seq_length - 3])
        assert example.tokens[1:3].tolist() == dataset.ids(text[:2]).tolist()
        assert example.segments[-1] == 1 and example.origin[0] == -1
        assert tokenizer.pieces[tokenizer.piece_ids["<extra>"]] == "<extra>"
        assert all(tokenizer.is_special[tokenizer.id(r)] for r in ("cls", "sep", "unk", "pad"))
        assert dataset.word_starts(example.origin)[1] and len(tokenizer) > tokenizer.id("mask")
        assert dataset.tags("size", example.origin)[0] == -1
        assert dataset.schema.names["kind"] == ["a", "b"]
        example.predict("kind", dataset.label("kind", record), at=self.summary_position)
        example.predict("mean", 0.5, at="mean").predict("edges", [1], at=[[0, -1]])
        return self.predict_text(example, "copy", dataset.ids(text[:2]))

    def annotate(self, example, rng):
        example.columns["place"] = np.arange(len(example.tokens))
        positions, groups = self.masker.choose(example, rng)
        self.masker.mask(example, rng, "token")
        self.masker.hide(example, positions, rng, groups=groups)


class Loss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.kind = uer.SequenceHead(encoder, len(schema.names["kind"]))
        self.head, self.plain = uer.MaskedTokenHead(encoder), uer.VocabularyHead(encoder)
        self.decoder = uer.build_decoder(encoder, options)
        self.frozen = uer.TransformerEncoder(encoder.style, len(schema.tokenizer))
        self.frozen.requires_grad_(False)

    def forward(self, hidden, batch):
        layout, count = batch.layout, len(batch.labels["kind"])
        assert len(batch.tokens) == len(batch.segments) == layout.lengths.sum() == len(layout.rows)
        assert batch.columns["place"].equal(layout.positions) and batch.at["copy"] is None
        assert layout.unpad(layout.pad(batch.tokens)).equal(batch.tokens)
        assert hidden["edges"].shape[:2] == (count, 2) and len(hidden["token"]) == len(
            batch.at["token"]
        )
        assert self.head(hidden["token"]).shape[1] == len(self.plain(hidden["token"]).T)
        teacher = layout.mean(self.frozen(batch.with_tokens(batch.tokens.flip(0))))
        written = self.decoder(batch.decoder, uer.Memory(hidden["copy"], layout))
        rows, first = uer.gather(hidden["mean"])
        assert (len(rows), first) == (count, 0)
        return {
            "kind": uer.cross_entropy(self.kind(hidden["kind"]), batch.labels["kind"]),
            "mean": (hidden["mean"].float() - teacher).square().sum(),
            "edges": uer.Term(hidden["edges"].float().square().sum(), torch.tensor(count), 0.1),
            "token": self.head.score(hidden["token"], batch.labels["token"])._replace(weight=0.5),
            "copy": self.plain.score(written, batch.labels["copy"]),
        }


class Trainer(uer.Trainer):
    visibility = ("full", "prefix")
    examples_interact = False

    @classmethod
    def best_metric(cls, options):
        return "guessed"

    def forward(self, batch):
        assert len(list(self.encoder.layer_states(batch))[-1]) == len(self.encoder(batch))
        return self.loss(self.encoder.read(batch), batch)

    def after_update(self, progress):
        CALLED.add(f"after_update {self.options.form}")

    def metrics(self, metrics):
        return {"doubled": 2 * metrics["loss_kind"]}

    def evaluate(self, loader, outcomes):
        return {"guessed": sum(len(guesses) for _, guesses in outcomes["kind"]) / len(loader)}


uer.register_target("manual", Loader, Loss, Trainer, Options)

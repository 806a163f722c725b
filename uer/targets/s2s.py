"""Sequence to sequence: a decoder writes the target text, by teacher forcing."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import uer
from uer.targets.lm import perplexity

HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")


@dataclass
class S2sOptions(uer.DecoderOptions):
    tgt_seq_length: int | None = uer.option(
        None,
        "the most tokens that the decoder writes; by default --seq_length",
        minimum=2,
        maximum=2**22,
    )
    bleu: bool = uer.option(False, "score greedy output on held-out data by BLEU; needs sacrebleu")


class S2sDataLoader(uer.RecordDataLoader):
    layouts = ("parallel",)

    @property
    def target_length(self) -> int:
        return self.options.tgt_seq_length or self.seq_length

    @property
    def target_room(self) -> int:
        """For the text and its end, after any marker that the decoder writes first."""
        return self.target_length - len(self.dataset.schema.target_tokenizer.decoding.start[1:])

    def check(self) -> None:
        if self.options.bleu and not importlib.util.find_spec("sacrebleu"):
            raise uer.UerError("BLEU needs sacrebleu: pip install sacrebleu. Or pass --bleu false.")
        self.require_positions("tgt_seq_length", self.target_length)

    def example(self, index: int, rng: np.random.Generator) -> uer.Example:
        source, target = self.dataset.texts(self.records[index])
        ids = self.dataset.ids(target[: self.target_room])
        return self.predict_text(
            self.source(source), "s2s", ids, ends=len(target) < self.target_room
        )

    def source(self, text: range) -> uer.Example:
        return self.frame(text[: self.room(1)])

    def notes(self) -> list[str]:
        sources = targets = 0
        for source, target in self.text_lengths():
            sources += int((source > self.room(1)).sum())
            targets += int((target > self.target_room).sum())
        cut = (
            f"{sources:,} sources are cut to --seq_length, {targets:,} targets to --tgt_seq_length"
        )
        notes = super().notes() + ([cut] if sources or targets else [])
        if self.options.bleu and self.dataset.reference(0) is None:
            notes.append(
                "it holds no references as written, so its BLEU is against the tokenizer's "
                "spelling, and too high; preprocess the corpus again"
            )
        return notes


class S2sLoss(uer.DecoderLoss):
    term = "s2s"

    def longest_output(self, predictor: uer.Predictor) -> int:
        return self.options.tgt_seq_length or predictor.trained_length


class S2sTrainer(uer.Trainer):
    finetuning_defaults = {"bleu": True}

    @classmethod
    def best_metric(cls, options: S2sOptions) -> str:
        return "bleu" if options.bleu else "loss"

    def metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": perplexity(metrics["loss_s2s"])}

    def evaluate(self, loader: S2sDataLoader, outcomes: uer.Outcomes) -> dict[str, float]:
        if not self.options.bleu:
            return {}
        import sacrebleu

        dataset, decode = loader.dataset, self.loss.schema.target_tokenizer.decode
        options = uer.GenerationOptions(max_new_tokens=loader.target_length)
        records = sorted(
            (loader.records[i] for i in range(len(loader))), key=lambda r: len(dataset.texts(r)[0])
        )
        pairs = [*map(dataset.texts, records)]
        written: list[str] = []
        for start in range(0, len(pairs), options.batch_size):
            prompts = [
                loader.source(source) for source, _ in pairs[start : start + options.batch_size]
            ]
            written += map(decode, self.loss.generate_ids(self.encoder, prompts, options))
        references = [
            dataset.reference(record) or decode(dataset.ids(target))
            for record, (_, target) in zip(records, pairs, strict=True)
        ]
        is_chinese = sum(bool(HAN.search(text)) for text in references) > len(pairs) / 2
        bleu = sacrebleu.BLEU(tokenize="zh" if is_chinese else "13a", force=True)
        return {"bleu": bleu.corpus_score(written, [references]).score}


uer.register_target("s2s", S2sDataLoader, S2sLoss, S2sTrainer, S2sOptions, fixed_shapes=True)

"""T5's span corruption: sentinels replace runs of tokens, and a decoder writes the runs out.

python pretrain.py --plugin examples/span_corruption.py --target span_corruption
uer generate --plugin examples/span_corruption.py --load_model_path M "the <extra_id_0> of it"

With `--pretrained_model_path google-t5/t5-small` it continues T5, whose own sentinels it then uses.
"""

from dataclasses import dataclass

import numpy as np

import uer


@dataclass
class SpanOptions(uer.DecoderOptions, uer.TextOptions):
    corruption_rate: float = uer.option(
        0.15, "the share of tokens to remove", minimum=0, maximum=0.4, training_only=True
    )
    sentinels_num: int = uer.option(100, "the most spans in a sequence", minimum=1)


class SpanDataLoader(uer.DataLoader):
    def __init__(self, context, options):
        super().__init__(context, options)
        rate = options.corruption_rate
        masking = uer.MaskingOptions(mask_rate=rate, span_masking=True, span_geo_prob=1 / 3)
        self.masker = uer.Masker(self.dataset, masking)
        self.sentinels = [self.tokenizer.piece_ids[token] for token in self.added_tokens(options)]

    @classmethod
    def added_tokens(cls, options):
        return [f"<extra_id_{number}>" for number in range(options.sentinels_num)]

    def example(self, index, rng):
        whole = super().example(index, rng)
        positions, _ = self.masker.choose(whole, rng)
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
        kept, removed, done = [], [], 0
        for sentinel, run in zip(self.sentinels, filter(len, runs), strict=False):
            kept += [*whole.tokens[done : run[0]], sentinel]
            removed += [sentinel, *whole.tokens[run]]
            done = run[-1] + 1
        example = uer.Example(np.array([*kept, *whole.tokens[done:]]))
        return self.predict_text(example, "span", removed)


class SpanLoss(uer.DecoderLoss):
    term = "span"


uer.register_target("span_corruption", SpanDataLoader, SpanLoss, options=SpanOptions)

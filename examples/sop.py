"""Sentence-order prediction, from ALBERT: have the two halves of a text been swapped?

python pretrain.py --plugin examples/sop.py --target mlm sop
"""

import uer


class SopDataLoader(uer.PairDataLoader):
    def example(self, index, rng):
        first, second = self.halves(index, rng)
        swapped = rng.random() < 0.5
        example = self.frame(second, first) if swapped else self.frame(first, second)
        return example.predict("sop", swapped, at=self.summary_position)


class SopLoss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.head = uer.SequenceHead(encoder, classes=2)

    def forward(self, hidden, batch):
        return {"sop": uer.cross_entropy(self.head(hidden["sop"]), batch.labels["sop"])}


uer.register_target("sop", SopDataLoader, SopLoss)

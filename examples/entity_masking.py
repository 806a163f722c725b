"""Masks whole annotated entities, ever more of them as the run goes on, beside ordinary tokens.

The corpus is a table of spaced words and their BIO tags, one sentence a row:

    text_a                 label
    Ada lives in New York  B-PER O O B-LOC I-LOC

python pretrain.py --plugin examples/entity_masking.py --target entity_masking --corpus_path C
"""

from dataclasses import dataclass

import numpy as np

import uer


@uer.register_reader("entities")
class EntityReader(uer.CorpusReader):
    def read(self, source):
        for row in source.rows(
            text=uer.Field(("text_a", "text")), tags=uer.Field(("label", "tags"))
        ):
            yield uer.Line(row["text"], tags={"entity": row["tags"].split()})


@dataclass
class EntityOptions(uer.TextOptions):
    entity_rate: float = uer.option(
        0.1, "the share of entities masked at first", maximum=1, training_only=True
    )
    final_entity_rate: float = uer.option(
        0.5, "and at the end of the run", maximum=1, training_only=True
    )


class EntityDataLoader(uer.DataLoader):
    layouts = ("entities",)
    owns_tokens = True

    def __init__(self, context, options):
        super().__init__(context, options)
        # The last entry serves the special tokens, whose tag is -1.
        self.kinds = np.array([tag[0] for tag in self.dataset.schema.names["entity"]] + ["O"])

    @classmethod
    def sample_corpus(cls):
        sentences = ("Ada lives in New York", "Bo works in Cape Town", "Cy sings in San Remo")
        return [{"text": text, "tags": "B-PER O O B-LOC I-LOC"} for text in sentences * 4]

    def annotate(self, example, rng):
        kinds = self.kinds[self.dataset.tags("entity", example.origin)]
        inside = kinds != "O"
        opens = (kinds == "B") & self.dataset.word_starts(example.origin)
        entities = (opens | (inside & ~np.roll(inside, 1))).cumsum()
        options = self.options
        rate = (
            options.entity_rate + (options.final_entity_rate - options.entity_rate) * self.progress
        )
        chosen = inside & (rng.random(entities[-1] + 1) < rate)[entities]
        ordinary, _ = self.masker.choose(example, rng)
        chosen[ordinary[~inside[ordinary]]] = True
        positions = chosen.nonzero()[0]
        example.predict("entity", example.tokens[positions], at=positions)
        self.masker.hide(example, positions, rng)


class EntityLoss(uer.Loss):
    head_form = "masked_lm"
    fills_masks = True

    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.head = uer.MaskedTokenHead(encoder)

    def forward(self, hidden, batch):
        return {"entity": self.head.score(hidden["entity"], batch.labels["entity"])}


uer.register_target("entity_masking", EntityDataLoader, EntityLoss, options=EntityOptions)

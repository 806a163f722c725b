"""Our BERT against transformers', by a name table that is written here and nowhere shared."""

import pytest
import torch
import transformers

import uer
from tests.support import epoch, shaken
from uer.data.dataset import Dataset
from uer.model.architecture import Architecture
from uer.settings import Settings

THEIR_NAMES = {
    "encoder.embedding.word": "bert.embeddings.word_embeddings",
    "encoder.embedding.position": "bert.embeddings.position_embeddings",
    "encoder.embedding.segment": "bert.embeddings.token_type_embeddings",
    "encoder.embedding.norm": "bert.embeddings.LayerNorm",
    "encoder.stack.layers": "bert.encoder.layer",
    "attention.output": "attention.output.dense",
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention_norm": "attention.output.LayerNorm",
    "feed_forward.up": "intermediate.dense",
    "feed_forward.down": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
    "loss.mlm.head.dense": "cls.predictions.transform.dense",
    "loss.mlm.head.norm": "cls.predictions.transform.LayerNorm",
    "loss.mlm.head.bias": "cls.predictions.bias",
    "loss.nsp.head.pooler": "bert.pooler.dense",
    "loss.nsp.head.output": "cls.seq_relationship",
}


def their_name(name):
    for ours, theirs in THEIR_NAMES.items():
        name = name.replace(ours, theirs)
    return name


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_loss_and_gradients_equal_bert_for_pretraining(documents, device):
    dataset = Dataset.open(documents)
    sizes = {"hidden_size": 48, "layers_num": 3, "heads_num": 4, "dropout": 0}
    ours = shaken(Architecture(Settings(sizes)).network(dataset.schema)).to(device).train()
    config = transformers.BertConfig(
        vocab_size=len(dataset.schema.tokenizer),
        hidden_size=48,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=192,
    )
    theirs = transformers.BertForPreTraining(config).to(device).eval()
    pairs = {n: (p, theirs.get_parameter(their_name(n))) for n, p in ours.named_parameters()}
    assert len(pairs) == len(list(theirs.parameters()))
    for own, other in pairs.values():
        other.data.copy_(own)

    batch = uer.collate(epoch(dataset, "bert", seq_length=60, short_seq_prob=0.5)[:9]).to(
        torch.device(device)
    )
    loss = sum(term.loss / batch.counts[name] for name, term in ours(batch).items())
    pad = batch.layout.pad
    labels = torch.zeros_like(batch.tokens).index_put((batch.at["mlm"],), batch.labels["mlm"] + 100)
    wanted = theirs(
        pad(batch.tokens),
        attention_mask=batch.layout.filled.long(),
        token_type_ids=pad(batch.segments),
        labels=pad(labels) - 100,
        next_sentence_label=batch.labels["nsp"],
    ).loss
    (loss + wanted).backward()
    assert loss.item() == pytest.approx(wanted.item(), abs=1e-5)
    for name, (own, other) in pairs.items():
        torch.testing.assert_close(own.grad, other.grad, atol=1e-5, rtol=1e-4, msg=name)

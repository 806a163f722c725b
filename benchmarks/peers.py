"""The peers, as an expert would set them up.

All have bf16, an allocator that keeps freed memory, and run both eagerly and compiled. Those that
train also have fused AdamW, batches built beforehand, and heads on scored positions only. Running
text is packed into full rows; other examples are padded to the longest in their batch.
"""

import itertools
import pickle
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from contestants import DEVICE, DTYPE, Job
from race import Laps
from torch import Tensor, nn

from uer.data.batch import Batch
from uer.kernels.memory import inference_batch_tokens, keeping_freed_memory

IGNORED = -100
MODERN_BERT = "answerdotai/ModernBERT-base"
SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
Inputs = list[tuple[int, tuple[Tensor, ...]]]
"""For each step, its count of real tokens and the arguments of `forward`."""


def token_labels(batch: Batch, term: str) -> Tensor:
    return torch.full_like(batch.tokens, IGNORED).index_put((batch.at[term],), batch.labels[term])


def padded(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, attention mask and segments, to a multiple of 8 positions."""
    mask = torch.ones_like(batch.tokens)
    return tuple(map(batch.layout.pad, (batch.tokens, mask, batch.segments)))


def scored(labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The places and labels of the scored positions, filled up so that shapes stay few."""
    at = (labels.flatten() == IGNORED).argsort(stable=True)[:count]
    return at, labels.flatten()[at]


class Peer(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.sizes = job, job.settings

    def full_rows(self, *columns: list[Tensor]) -> list[tuple[Tensor, ...]]:
        """With about as many tokens in a step as UER has."""
        length, batches = self.sizes["seq_length"], self.job.batches
        shape = round(sum(batch.token_count for batch in batches) / len(batches) / length), length
        steps = (torch.cat(column).split(shape[0] * shape[1])[:-1] for column in columns)
        return [tuple(part.view(shape) for part in step) for step in zip(*steps, strict=True)]

    def bert_config(self, **more: object) -> transformers.BertConfig:
        return transformers.BertConfig(
            vocab_size=self.job.vocab_size,
            hidden_size=self.sizes["hidden_size"],
            num_hidden_layers=self.sizes["layers_num"],
            num_attention_heads=self.sizes["heads_num"],
            intermediate_size=self.sizes["feedforward_size"],
            **more,
        )


class TunedBert(Peer):
    """The one peer that is not expert: padded rows, and its head on every position."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.has_pairs = "nsp" in job.batches[0].labels
        kind = transformers.BertForPreTraining if self.has_pairs else transformers.BertForMaskedLM
        self.model = kind(self.bert_config())

    def inputs(self) -> Inputs:
        def step(batch: Batch) -> tuple[Tensor, ...]:
            grids = *padded(batch), batch.layout.pad(token_labels(batch, "mlm") - IGNORED)
            *grids, labels = (F.pad(g, (0, self.sizes["seq_length"] - g.shape[1])) for g in grids)
            return *grids, labels + IGNORED, batch.labels.get("nsp", labels)

        return [(batch.token_count, step(batch)) for batch in self.job.batches]

    def forward(self, tokens, mask, segments, labels, pair_labels):
        pairs = {"next_sentence_label": pair_labels} if self.has_pairs else {}
        return self.model(tokens, mask, segments, labels=labels, **pairs).loss


class MaskedPeer(Peer):
    def inputs(self) -> Inputs:
        batches = self.job.batches
        columns = zip(
            *((b.tokens, b.segments, token_labels(b, "mlm")) for b in batches), strict=True
        )
        steps = self.full_rows(*columns)
        most = max(int((labels != IGNORED).sum()) for *_, labels in steps)
        inputs = []
        for (tokens, segments, labels), batch in zip(steps, batches, strict=False):
            pairs = [batch.labels["nsp"][: len(tokens)]] if "nsp" in batch.labels else []
            tensors = tokens, segments, *scored(labels, most + -most % 8), *pairs
            inputs.append((tokens.numel(), tensors))
        return inputs


class Bert(MaskedPeer, TunedBert):
    def forward(self, tokens, segments, at, labels, pair_labels=None):
        output, heads = self.model.bert(tokens, token_type_ids=segments), self.model.cls
        logits = heads.predictions(output.last_hidden_state.flatten(0, 1)[at])
        loss = F.cross_entropy(logits, labels)
        if pair_labels is None:
            return loss
        return loss + F.cross_entropy(heads.seq_relationship(output.pooler_output), pair_labels)


class ModernBert(MaskedPeer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.model = transformers.ModernBertForMaskedLM.from_pretrained(MODERN_BERT)

    def forward(self, tokens, _, at, labels):
        states = self.model.model(tokens).last_hidden_state.flatten(0, 1)[at]
        return F.cross_entropy(self.model.decoder(self.model.head(states)), labels)


class BertClassifier(Peer):
    """For nsp too, which is the same network."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.model = transformers.BertForSequenceClassification(self.bert_config(num_labels=2))

    def inputs(self) -> Inputs:
        return [(b.token_count, (*padded(b), *b.labels.values())) for b in self.job.batches]

    def forward(self, tokens, mask, segments, labels):
        return self.model(tokens, mask, segments, labels=labels).loss


class Bart(Peer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        sizes = {
            "layers": "layers_num",
            "attention_heads": "heads_num",
            "ffn_dim": "feedforward_size",
        }
        config = transformers.BartConfig(
            vocab_size=job.vocab_size,
            d_model=self.sizes["hidden_size"],
            attention_dropout=self.sizes["dropout"],
            use_cache=False,
            **{
                f"{side}_{theirs}": self.sizes[ours]
                for side in ("encoder", "decoder")
                for theirs, ours in sizes.items()
            },
        )
        self.model = transformers.BartForConditionalGeneration(config)

    def inputs(self) -> Inputs:
        def step(batch: Batch) -> tuple[Tensor, ...]:
            labels = batch.decoder.layout.pad(batch.labels["s2s"] - IGNORED) + IGNORED
            count = len(batch.labels["s2s"])
            return (
                *padded(batch)[:2],
                padded(batch.decoder)[0],
                *scored(labels, count + -count % 32),
            )

        return [(batch.token_count, step(batch)) for batch in self.job.batches]

    def forward(self, tokens, mask, written, at, labels):
        states = self.model.model(tokens, mask, written).last_hidden_state.flatten(0, 1)[at]
        return F.cross_entropy(self.model.lm_head(states), labels)


class LanguageModel(Peer):
    def inputs(self) -> Inputs:
        rows = self.full_rows([batch.tokens for batch in self.job.batches])
        return [(tokens.numel(), (tokens,)) for (tokens,) in rows]


class Gpt2(LanguageModel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        config = transformers.GPT2Config(
            vocab_size=job.vocab_size + -job.vocab_size % 64,
            n_embd=self.sizes["hidden_size"],
            n_layer=self.sizes["layers_num"],
            n_head=self.sizes["heads_num"],
            activation_function="gelu_pytorch_tanh",
            use_cache=False,
        )
        self.model = transformers.GPT2LMHeadModel(config)

    def forward(self, tokens):
        states = self.model.transformer(tokens).last_hidden_state[:, :-1].flatten(0, 1)
        return F.cross_entropy(self.model.lm_head(states), tokens[:, 1:].flatten())


class SmolLm(LanguageModel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.model = transformers.LlamaForCausalLM.from_pretrained(
            SMOL_LM, dtype=torch.float32, use_cache=False
        )

    def forward(self, tokens):
        states = self.model.model(tokens).last_hidden_state[:, :-1].flatten(0, 1)
        return F.cross_entropy(self.model.lm_head(states), tokens[:, 1:].flatten())


class PlainModel(LanguageModel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.width, narrow = self.sizes["hidden_size"], self.sizes["emb_size"]
        self.words = nn.Embedding(job.vocab_size, narrow)
        nn.init.normal_(self.words.weight, std=0.02)
        self.bias = nn.Parameter(torch.zeros(job.vocab_size))
        self.dropout = nn.Dropout(self.sizes["dropout"])
        widen = nn.Identity() if narrow == self.width else nn.Linear(narrow, self.width)
        self.embedding = nn.Sequential(self.words, nn.LayerNorm(narrow), self.dropout, widen)

    def loss(self, states: Tensor, labels: Tensor) -> Tensor:
        logits = F.linear(states.flatten(0, 1), self.words.weight, self.bias)
        return F.cross_entropy(logits, labels.flatten())


class BiLstm(PlainModel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        shape = self.width, self.width // 2, self.sizes["layers_num"]
        self.ahead, self.back = (
            nn.LSTM(*shape, batch_first=True, dropout=self.dropout.p) for _ in range(2)
        )

    def forward(self, tokens):
        x = self.embedding(tokens)
        states = torch.cat([self.ahead(x)[0], self.back(x.flip(1))[0]])
        return self.loss(self.dropout(states[:, :-1]), torch.cat([tokens, tokens.flip(1)])[:, 1:])


class GatedCnn(PlainModel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        shape = self.width, 2 * self.width, self.sizes["kernel_size"]
        self.layers = nn.ModuleList(nn.Conv1d(*shape) for _ in range(self.sizes["layers_num"]))
        self.norms = nn.ModuleList(nn.LayerNorm(self.width) for _ in self.layers[::2])

    def forward(self, tokens):
        x = residual = self.embedding(tokens)
        for index, layer in enumerate(self.layers):
            x = layer(F.pad(x, (0, 0, layer.kernel_size[0] - 1, 0)).mT).mT
            x = self.dropout(F.glu(x))
            if index % 2:
                x = residual = self.norms[index // 2](x + residual)
        return self.loss(x[:, :-1], tokens[:, 1:])


def train(kind: type[Peer], mode: str, job_path: Path, laps: Laps) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    peer = kind(pickle.loads(job_path.read_bytes())).to(DEVICE).train()
    forward = torch.compile(peer) if mode == "compiled" else peer
    optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, fused=True)
    inputs = [(count, [t.to(DEVICE) for t in tensors]) for count, tensors in peer.inputs()]

    def step(tensors: list[Tensor]) -> None:
        with torch.autocast(DEVICE.type, DTYPE, torch.float32 != DTYPE):
            loss = forward(*tensors)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with keeping_freed_memory():
        # The peer meets every shape before it is timed, and is spared the rest of the warm-up.
        shapes = {tuple(t.shape for t in tensors): tensors for _, tensors in inputs}
        for tensors in shapes.values():
            step(tensors)
        for count, tensors in itertools.cycle(inputs):
            if laps.done >= laps.pace.warm_up - 1:
                step(tensors)
            laps(count)


def infer(verb: str, mode: str, folder: Path, texts: list[str], flags: dict, laps: Laps):
    """From texts to results, with bf16 weights, in batches of like length."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = {
        "predict": transformers.AutoModelForSequenceClassification,
        "embed": transformers.AutoModel,
        "generate": transformers.AutoModelForCausalLM,
    }[verb]
    model = kind.from_pretrained(folder, dtype=DTYPE).to(DEVICE).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if mode == "compiled":
        model.forward = torch.compile(model.forward, dynamic=True)
    writes = verb == "generate"

    def compute(rows: list[list[int]]) -> list:
        ids = nn.utils.rnn.pad_sequence(
            [torch.tensor(row[:-1] if writes else row) for row in rows],
            batch_first=True,
            padding_value=-1,
            padding_side="left" if writes else "right",
        ).to(DEVICE)
        ids, mask = ids.clamp(min=0), (ids >= 0).long()
        if writes:
            written = model.generate(ids, attention_mask=mask, do_sample=False, **flags)
            return tokenizer.batch_decode(written, skip_special_tokens=True)
        output = model(ids, attention_mask=mask)
        if verb == "predict":
            return [model.config.id2label[index] for index in output.logits.argmax(1).tolist()]
        sums = (output.last_hidden_state * mask[..., None]).sum(1, dtype=torch.float32)
        return list((sums / mask.sum(1, keepdim=True)).cpu().numpy())

    with keeping_freed_memory(), torch.inference_mode():
        while True:
            encoded = tokenizer(
                texts,
                truncation=True,
                max_length=flags.get("seq_length"),
                return_attention_mask=False,
                return_token_type_ids=False,
            )
            rows = sorted(encoded.input_ids, key=len)
            while rows:  # In batches as large as UER's.
                fitting = inference_batch_tokens(DEVICE) // len(rows[-1])
                size = 64 if writes else min(fitting, 64)
                compute(rows[-size:])
                del rows[-size:]
            laps(len(texts))

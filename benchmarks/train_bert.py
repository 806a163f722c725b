"""Times `pretrain.py --target bert` beside two set-ups of transformers' BERT, round by round.

Both peers have bf16, fused AdamW, an allocator that keeps freed memory, batches built beforehand,
and the faster of eager and compiled. The tuned peer takes padded batches as they are. The expert
peer takes the same tokens packed into full rows, and runs its head on masked positions only.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import common
import torch
import torch.nn.functional as F
import transformers

from uer.catalogue import read_settings
from uer.data.batch import Batch, collate
from uer.data.dataset import Dataset
from uer.training.compute import keeping_freed_memory
from uer.training.run import Run, RunOptions

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
IGNORED = -100


def token_labels(batch: Batch) -> torch.Tensor:
    return torch.full_like(batch.tokens, IGNORED).index_put((batch.at["mlm"],), batch.labels["mlm"])


class TunedPeer(torch.nn.Module):
    def __init__(self, config: transformers.BertConfig) -> None:
        super().__init__()
        self.model = transformers.BertForPreTraining(config)

    @staticmethod
    def inputs(batches: list[Batch], length: int) -> list[tuple[int, tuple]]:
        def grid(batch: Batch, flat: torch.Tensor) -> torch.Tensor:
            padded = batch.layout.pad(flat)
            return F.pad(padded, (0, length - padded.shape[1]))

        return [
            (
                len(b.tokens),
                (
                    grid(b, b.tokens),
                    grid(b, torch.ones_like(b.tokens)),
                    grid(b, b.segments),
                    grid(b, token_labels(b) - IGNORED) + IGNORED,
                    b.labels["nsp"],
                ),
            )
            for b in batches
        ]

    def forward(self, tokens, mask, segments, labels, pair_labels):
        return self.model(
            tokens, mask, segments, labels=labels, next_sentence_label=pair_labels
        ).loss


class ExpertPeer(TunedPeer):
    @staticmethod
    def inputs(batches: list[Batch], length: int) -> list[tuple[int, tuple]]:
        rows = len(batches[0].labels["nsp"])
        columns = zip(*((b.tokens, b.segments, token_labels(b)) for b in batches), strict=True)
        full = [torch.cat(column).split(rows * length)[:-1] for column in columns]
        # One count of masked positions for all batches, so that no shape ever changes.
        most = max(int((labels != IGNORED).sum()) for labels in full[2])
        prepared = []
        for tokens, segments, labels, batch in zip(*full, batches, strict=False):
            at = (labels == IGNORED).argsort(stable=True)[: most + -most % 8]
            grids = tokens.view(rows, length), segments.view(rows, length)
            prepared.append((len(tokens), (*grids, at, labels[at], batch.labels["nsp"])))
        return prepared

    def forward(self, tokens, segments, at, labels, pair_labels):
        output = self.model.bert(tokens, token_type_ids=segments)
        masked = output.last_hidden_state.flatten(0, 1)[at]
        token_logits, pair_logits = self.model.cls(masked, output.pooler_output)
        return F.cross_entropy(token_logits, labels) + F.cross_entropy(pair_logits, pair_labels)


class Contestant:
    def __init__(self, peer: TunedPeer, inputs: list[tuple[int, tuple]], compiled: bool) -> None:
        self.peer = peer.to(DEVICE).train()
        self.forward = torch.compile(peer) if compiled else peer
        self.optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, fused=True)
        self.inputs = itertools.cycle([(n, [t.to(DEVICE) for t in each]) for n, each in inputs])
        self.tokens_per_s(steps=3)

    def tokens_per_s(self, steps: int) -> float:
        start, tokens = time.perf_counter(), 0
        for count, tensors in itertools.islice(self.inputs, steps):
            with torch.autocast(DEVICE.type, torch.bfloat16):
                loss = self.forward(*tensors)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            tokens += count
        loss.item()
        return tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config_path", default="bert/mini")
    parser.add_argument("--seq_length", type=int, default=128)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=20, help="timed steps in each round")
    flags = vars(parser.parse_args())
    rounds, steps, size = flags.pop("rounds"), flags.pop("steps"), flags["batch_size"]

    with tempfile.TemporaryDirectory() as folder, keeping_freed_memory():
        dataset = Path(folder, "dataset.pt")
        common.run(
            "preprocess",
            corpus_path=common.data("corpora/en_docs.train.txt"),
            vocab_path=common.data("vocab/google_uncased_en_vocab.txt"),
            dataset_path=dataset,
        )
        run = Run(RunOptions(read_settings(flags), 1, None), [Dataset.open(dataset)], [])
        positions = (range(step * size, (step + 1) * size) for step in range(2 * steps, 3 * steps))
        batches = [collate(run.data.stream.examples(each, 0.0)) for each in positions]
        sizes = run.options.architecture.encoder_options
        config = transformers.BertConfig(
            vocab_size=len(run.schema.tokenizer),
            hidden_size=sizes.hidden_size,
            num_hidden_layers=sizes.layers_num,
            num_attention_heads=sizes.heads_num,
            intermediate_size=sizes.feedforward_size,
        )
        peers = {
            (name, mode): Contestant(
                kind(config), kind.inputs(batches, flags["seq_length"]), mode == "compiled"
            )
            for name, kind in (("tuned", TunedPeer), ("expert", ExpertPeer))
            for mode in ("eager", "compiled")
        }
        ours, speeds = [], {key: [] for key in peers}
        for index in range(rounds):
            model = Path(folder, f"{index}.bin")
            # Only the last third is timed: the same examples as the peers', and as warm.
            length = {"total_steps": 3 * steps, "report_steps": steps, "eval_steps": 3 * steps}
            common.run("pretrain", dataset_path=dataset, output_model_path=model, **length, **flags)
            ours.append(common.metrics(model, "train")[-1]["tokens_per_s"])
            for key in sorted(peers):
                speeds[key].append(peers[key].tokens_per_s(steps))

    print(f"{common.hardware()}, transformers {transformers.__version__}; {flags}")
    print(f"{'real tokens/s, median (range)':>56}   UER's ratio")
    print(f"{'UER':<20}{common.spread(ours):>36}")
    for (name, mode), values in speeds.items():
        ratio = statistics.median(ours) / statistics.median(values)
        print(f"{f'{name}, {mode}':<20}{common.spread(values):>36}   {ratio:.2f}x")


if __name__ == "__main__":
    main()

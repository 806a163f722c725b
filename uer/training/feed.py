"""Builds the batches of coming updates, and moves them to the device, while this update runs."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from uer.data.batch import Batch, collate
from uer.data.options import BatchOptions
from uer.data.parcel import Parcel
from uer.data.shapes import Shapes
from uer.data.stream import Stream
from uer.distributed.world import World
from uer.training.workers import Workers


class MicroBatch(NamedTuple):
    batch: Batch
    counts: dict[str, int]
    """The labels of each term. This and `token_count` leave out filler."""
    token_count: int


class Feed:
    """A batch depends only on its place in the stream, so any worker may build any batch.

    A thread receives the workers' batches or, without workers, builds them.
    """

    def __init__(
        self,
        stream: Stream,
        batches: BatchOptions,
        world: World,
        shapes: Shapes | None,
        workers: int,
    ) -> None:
        self.stream, self.batches, self.world, self.shapes = stream, batches, world, shapes
        self.updates_ahead = 1 + workers // batches.accumulation_steps
        self.pending: collections.deque[list[Future[MicroBatch]]] = collections.deque()
        self.copy_stream = torch.cuda.Stream(world.device) if world.device.type == "cuda" else None
        self.workers = Workers(self._pack, workers) if workers else None
        self.receiver = ThreadPoolExecutor(1)

    def request(self, step: int, progress: Callable[[int], float]) -> None:
        """Starts on the update that follows `step` updates, and on those just after it."""
        for each in range(step + len(self.pending), step + self.updates_ahead):
            first = each * self.batches.update_size(self.world.size)
            parts = self.batches.micro_batches(first, self.world.rank)
            self.pending.append([self._start(part, progress(each)) for part in parts])

    def take(self) -> list[MicroBatch]:
        """This rank's part of the earliest update requested, on the device."""
        return [part.result() for part in self.pending.popleft()]

    def close(self) -> None:
        if self.workers:
            self.workers.close()
        self.receiver.shutdown(cancel_futures=True)

    def _start(self, positions: range, progress: float) -> Future[MicroBatch]:
        if self.workers:
            parcel = self.workers.submit(positions, progress)
            return self.receiver.submit(lambda: self._unpack(parcel()))
        if self.copy_stream:
            return self.receiver.submit(lambda: self._unpack(self._pack(positions, progress)))
        return self.receiver.submit(self._build, positions, progress)

    def _build(self, positions: range, progress: float) -> MicroBatch:
        batch = collate(self.stream.examples(positions, progress))
        padded = self.shapes.pad(batch) if self.shapes else batch
        return MicroBatch(padded, batch.counts, batch.token_count)

    def _pack(self, positions: range, progress: float) -> Parcel:
        return Parcel.of(self._build(positions, progress))

    def _unpack(self, parcel: Parcel) -> MicroBatch:
        block, device = torch.from_numpy(parcel.block), self.world.device
        if self.copy_stream:
            torch.cuda.set_device(device)  # Each thread has its own, and would start on GPU 0.
            with torch.cuda.stream(self.copy_stream):
                block = block.pin_memory().to(device, non_blocking=True)
            self.copy_stream.synchronize()
            # Or the next copy could reuse this memory while an update that reads it is queued.
            block.record_stream(torch.cuda.default_stream(device))
        return parcel.unpack(block)

"""Turns a stream of lines into arrays of ids, chunk by chunk, in one process or several."""

import collections
import concurrent.futures
import ctypes
import functools
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from uer.corpus.passages import LinesAlone, Passage, encode_passages
from uer.corpus.reader import Line
from uer.data.schema import Schema
from uer.errors import RunError
from uer.plugins import load_plugins
from uer.text.base import Encoded, Tokenizer

CHUNK_CHARACTERS = 2**20
CHARACTERS_PER_LINE = 32  # What a line costs besides its text, so that short ones are bounded too.
PR_SET_PDEATHSIG = 1

Text = TypeVar("Text", Line, Passage)

_worker_schema: Schema


@dataclass
class Chunk:
    encoded: Encoded
    word_lengths: np.ndarray
    """Tokens in each tagged word."""
    unknown: int
    alone: LinesAlone | None = None


def chunks_of(lines: Iterable[Text]) -> Iterator[list[Text]]:
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        if isinstance(line, Passage):  # It is tokenized twice: whole, and line by line.
            size += 2 * sum(len(text) + CHARACTERS_PER_LINE for text in line.lines)
        else:
            size += len(line.text) + CHARACTERS_PER_LINE
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _encode(schema: Schema, texts: list[Any], is_target: np.ndarray, tagged: bool) -> Chunk:
    if tagged:
        encoded, word_lengths = schema.tokenizer.encode_words(texts)
        return Chunk(encoded, word_lengths, _unknown(schema.tokenizer, encoded))
    if schema.own_target_tokenizer is None:
        encoded = schema.tokenizer.encode_lines(texts)
        return Chunk(encoded, np.empty(0), _unknown(schema.tokenizer, encoded))
    source = schema.tokenizer.encode_lines(list(itertools.compress(texts, ~is_target)))
    target = schema.target_tokenizer.encode_lines(list(itertools.compress(texts, is_target)))
    lengths = _interleave(source.lengths, target.lengths, is_target)
    in_target = is_target.repeat(lengths)
    ids = _interleave(source.ids, target.ids, in_target)
    starts = _interleave(source.word_starts, target.word_starts, in_target)
    unknown = _unknown(schema.tokenizer, source) + _unknown(schema.target_tokenizer, target)
    return Chunk(Encoded(ids, starts, lengths), np.empty(0), unknown)


def _encode_passages(schema: Schema, passages: list[Passage]) -> Chunk:
    encoded, alone = encode_passages(schema.tokenizer, passages)
    return Chunk(encoded, np.empty(0), _unknown(schema.tokenizer, encoded), alone)


def _interleave(first: np.ndarray, second: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    both = np.empty(len(is_second), first.dtype)
    both[~is_second], both[is_second] = first, second
    return both


def _unknown(tokenizer: Tokenizer, encoded: Encoded) -> int:
    return int(np.count_nonzero(encoded.ids == tokenizer.special.get("unk", -1)))


def _job(lines: list[Any]) -> tuple[Any, ...]:
    """A function, and its arguments after the schema."""
    if isinstance(lines[0], Passage):
        return _encode_passages, lines
    is_target = np.fromiter((line.is_target for line in lines), bool, len(lines))
    tagged = bool(lines[0].tags)
    texts = [line.tagged_words() if tagged else line.text for line in lines]
    return _encode, texts, is_target, tagged


def encode_chunks(
    chunks: Iterable[list[Text]], schema: Schema, processes: int, plugins: list[str]
) -> Iterator[tuple[list[Text], Chunk]]:
    """In corpus order, so the result does not depend on the number of processes."""
    pool: concurrent.futures.Executor
    encode: Callable[..., Chunk]
    if processes == 1:  # Reading goes on while a tokenizer's library works.
        pool, encode = concurrent.futures.ThreadPoolExecutor(1), functools.partial(_run, schema)
    else:
        context, setup = multiprocessing.get_context("spawn"), (schema.state(), plugins)
        pool = concurrent.futures.ProcessPoolExecutor(processes, context, _start_worker, setup)
        encode = _run_in_worker
    pending: collections.deque[tuple[list[Text], concurrent.futures.Future[Chunk]]]
    pending = collections.deque()
    try:
        for lines in chunks:
            pending.append((lines, pool.submit(encode, *_job(lines))))
            if len(pending) > 2 * processes:
                lines, result = pending.popleft()
                yield lines, result.result()
        yield from ((lines, result.result()) for lines, result in pending)
    except concurrent.futures.BrokenExecutor:
        raise RunError(
            "A tokenizing process died, perhaps for lack of memory. Try a smaller --processes_num."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(schema: dict[str, object], plugins: list[str]) -> None:
    global _worker_schema
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # A pool's workers would otherwise outlive a killed parent.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    load_plugins(plugins)
    _worker_schema = Schema.from_state(schema)


def _run(schema: Schema, encode: Callable[..., Chunk], *arguments: Any) -> Chunk:
    return encode(schema, *arguments)


def _run_in_worker(*job: Any) -> Chunk:
    return _run(_worker_schema, *job)

"""`uer vocab`: learns, extends or merges a vocabulary, and reports how it covers a corpus."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uer.commands.flags import Sections, checked, component_sections, headed, read_settings
from uer.commands.inspect import Rows, table
from uer.corpus.files import Corpus
from uer.corpus.reader import Line
from uer.corpus.sampling import CorpusSample, reader_for_learning
from uer.corpus.sources import SourceOptions
from uer.corpus.tokenizing import chunks_of
from uer.errors import UerError
from uer.interop.loading import open_schema
from uer.plugins import PluginOptions
from uer.registry import READERS, TOKENIZERS
from uer.settings import Settings, names_of, option
from uer.storage import is_stream, require_replaceable, writing_output
from uer.text.base import Tokenizer
from uer.text.choice import TokenizerChoice, TokenizerOptions
from uer.text.merging import as_file, merged, settings_like
from uer.text.vocabulary import settings_path, settings_record


@dataclass
class VocabOptions:
    """Vocabulary"""

    output_path: str | None = option(
        None,
        "the file to write: a token on each line, a tokenizer .json, or a SentencePiece model",
        names="output",
    )
    tokenizer_from: str | None = option(
        None, "start from the tokenizer of this dataset or model", names="file"
    )
    merge_with: list[str] = option(
        [], "append the tokens of these files of the same kind", names="file"
    )
    extend_by: int | None = option(
        None, "append so many tokens learned from the corpus", minimum=1, maximum=2**22
    )
    layout: str = option("documents", "the corpus's layout")
    overwrite: bool = option(False, "replace a different file at --output_path")


def sections() -> Sections:
    tokenizers = headed(TokenizerOptions) + component_sections(TOKENIZERS)
    corpus = headed(SourceOptions) + component_sections(READERS)
    return headed(VocabOptions, PluginOptions) + tokenizers + corpus


def vocab(**typed: Any) -> str:
    """Returns the report. Keywords are the flags of `uer vocab`."""
    settings = checked(read_settings(typed), sections())
    options, source = settings.take(VocabOptions), settings.take(SourceOptions)
    reader = READERS[options.layout](settings.take(READERS[options.layout].Options))
    choice = None if options.tokenizer_from else TokenizerChoice.of(settings)
    used = names_of([VocabOptions, PluginOptions, SourceOptions, reader.Options])
    settings.reject_unused(used | (choice.flags if choice else set()), "this tokenizer and layout")
    learns = choice and not choice.files
    if (learns or options.extend_by) and not source.corpus_path:
        raise UerError("Learning tokens needs a --corpus_path. Or give a vocabulary to start from.")
    if (learns or options.extend_by or options.merge_with) and not options.output_path:
        raise UerError("Say where to write the new vocabulary with --output_path.")
    given = None if choice else open_schema(str(options.tokenizer_from)).tokenizer
    if given and given.encodes_whitespace:
        reader = reader_for_learning(reader, "bpe")
    elif choice:
        reader = reader_for_learning(reader, choice.name)
    sample = list(CorpusSample(Corpus(source), reader)) if source.corpus_path else []

    first = choice.build(sample) if choice else given
    assert first
    tokenizer = first
    for path in options.merge_with:
        tokenizer = merged(tokenizer, _read_like(first, path))
    if options.extend_by:
        like = settings_like(first) | {"vocab_size": len(first) + 2 * options.extend_by}
        learned = TokenizerChoice.of(Settings(like)).build(sample)
        tokenizer = merged(tokenizer, learned, options.extend_by)
    rows = [("tokenizer", tokenizer.description())]
    if tokenizer is not first:
        rows.append(("new tokens", f"{len(tokenizer.own_pieces()) - len(first.own_pieces()):,}"))
    rows += _coverage(tokenizer, sample) if sample else []
    return table(rows + (_write(tokenizer, options) if options.output_path else []))


def main(**typed: Any) -> None:
    print(vocab(**typed))


def _read_like(tokenizer: Tokenizer, path: str) -> Tokenizer:
    like = settings_like(tokenizer)
    if path.endswith(".json"):
        like = {"tokenizer_path": path}
    else:
        like["spm_model_path" if like["tokenizer"] == "sentencepiece" else "vocab_path"] = path
    return TokenizerChoice.of(Settings(like)).build([])


def _coverage(tokenizer: Tokenizer, sample: list[str]) -> Rows:
    counts, words = np.zeros(len(tokenizer), np.int64), 0
    for chunk in chunks_of(map(Line, sample)):
        ids, word_starts, _ = tokenizer.encode_lines([line.text for line in chunk])
        counts += np.bincount(ids, minlength=len(counts))
        words += int(word_starts.sum())
    tokens = max(counts.sum(), 1)
    unknown = counts[tokenizer.special["unk"]] if "unk" in tokenizer.special else 0
    return [
        ("sample", f"{len(sample):,} lines, {tokens:,} tokens"),
        ("unknown", f"{unknown / tokens:.3%}"),
        ("tokens a word", f"{tokens / max(words, 1):.3f}"),
        ("characters a token", f"{sum(map(len, sample)) / tokens:.3f}"),
        ("vocabulary used", f"{np.count_nonzero(counts) / len(counts):.1%}"),
    ]


def _write(tokenizer: Tokenizer, options: VocabOptions) -> Rows:
    path = Path(str(options.output_path))
    content, settings = as_file(tokenizer, str(path))
    files = {path: content}
    if "vocab_path" in settings and not is_stream(path):
        rules = {name: value for name, value in settings.items() if name != "vocab_path"}
        files[settings_path(path)] = settings_record(content, rules)
    for path, content in files.items():
        # A model may depend on a vocabulary, so even one that UER wrote is kept unless it is equal.
        if path.is_file() and path.read_bytes() != content and not options.overwrite:
            raise UerError(
                f"{path} exists and differs. Choose another --output_path, or pass --overwrite."
            )
        require_replaceable(path, "output_path", overwrite=True)
    for path, content in files.items():
        with writing_output(path) as file:
            file.write(content)
    settings = {k: v for k, v in settings.items() if v or k not in ("split_digits", "space_token")}
    values = (
        str(value).lower() if isinstance(value, bool) else value for value in settings.values()
    )
    flags = (f"--{name} {shlex.quote(value)}" for name, value in zip(settings, values, strict=True))
    return [("use it with", " ".join(flags))]

"""Counts the literals that other tools put between documents, which here are only text."""

import collections
import re
import shlex
from collections.abc import Iterable

from uer.text.base import Tokenizer

USUAL = re.compile(r"<(?:\|\w{1,30}\||/s|eos|EOS|eod|EOD)>")
MOST_KINDS, MOST_NAMED = 1000, 3


class SeparatorCount:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.own = tokenizer.pieces[tokenizer.id("sep")]
        self.counts: collections.Counter[str] = collections.Counter()

    def add(self, lines: Iterable[str]) -> None:
        text = "\n".join(lines)
        own = [] if USUAL.fullmatch(self.own) else [self.own] * text.count(self.own)
        for literal in USUAL.findall(text) + own:
            if literal in self.counts or len(self.counts) < MOST_KINDS:
                self.counts[literal] += 1

    def findings(self) -> dict[str, str]:
        if not self.counts:
            return {}
        commonest = sorted(self.counts, key=lambda each: (-self.counts[each], each))[:MOST_NAMED]
        counts = ", ".join(f"{self.counts[each]:,} {each}" for each in commonest)
        flag = f"--document_separator {shlex.quote(commonest[0])}"
        return {"literals": f"{counts} read as text; to end a document at each, give {flag}"}

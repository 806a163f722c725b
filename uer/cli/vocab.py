from typing import Any

from uer.vocabularies import vocab, vocab_sections

sections = vocab_sections


def run(**typed: Any) -> None:
    print(vocab(**typed))

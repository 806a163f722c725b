"""Turns the labels in a file into classes, and refuses those that could mean two things."""

import contextlib
import re
import unicodedata
from dataclasses import dataclass

from uer.corpus.reader import TextFieldOptions
from uer.corpus.sources import Source
from uer.settings import option

MISSING = {"nan", "null", "n/a", "#n/a", "<na>", "\\n"}
# As a table library writes a list into a cell.
SPELLED_LIST = re.compile(r"""\[(['"].*|\d+[, ][\d,\s]*)\]""", re.DOTALL)
LITERALLY = "or pass --literal_labels to take each label as it is written"


@dataclass
class LabelOptions(TextFieldOptions):
    label_field: str | None = option(None, "the column that holds the label", names="column")


@dataclass
class ClassOptions(LabelOptions):
    label_names: list[str] = option([], "the names of the labels or tags 0, 1, 2 and so on")
    literal_labels: bool = option(False, "make a class of every spelling, even NaN, or Pos and pos")


class Classes:
    """The classes of a whole corpus."""

    def __init__(self, options: ClassOptions) -> None:
        self.options = options
        self._known: set[str] = set()
        self._spellings: dict[object, str] = {}

    def names(self, source: Source) -> list[str]:
        return self.options.label_names or source.class_names.get("label", [])

    def named(self, label: str, source: Source) -> str | None:
        """None if the record is bad."""
        if not (names := self.names(source)):
            return label
        if re.fullmatch(r"\d{1,9}(\.0*)?", label) and float(label) < len(names):
            return names[int(float(label))]
        if label not in names:
            source.reject(
                f"the label {label[:40]!r} is not among the {len(names)} names of "
                f"{'--label_names' if self.options.label_names else 'the column'}, counted from 0; "
                "--drop_labels leaves a class out"
            )
        return label if label in names else None

    def admit(self, label: str, source: Source, drop: str = "") -> None:
        """`drop` is the flag that leaves out a label's records, if there is one."""
        if label in self._known or self.options.literal_labels or self.names(source):
            return
        meaning = _meaning(label)
        twin = self._spellings.setdefault(meaning, label)
        if twin != label:
            raise source.error(
                f"the labels {twin[:40]!r} and {label[:40]!r} look like one class. Spell them "
                f"alike, {LITERALLY}"
            )
        # Beside classes that count from 0, -1 often marks a row that has no label.
        is_minus_one = meaning in (-1, 0) and self._spellings.keys() >= {-1, 0}
        if meaning in MISSING or is_minus_one or label in ("inf", "-inf"):
            label = self._spellings[-1] if is_minus_one else label
            fix = f"Leave such rows out with {drop} {label}" if drop else "Mend it"
            raise source.error(f"the label {label!r} may stand for no label. {fix}, {LITERALLY}")
        self._known.add(label)


def _meaning(label: str) -> object:
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().strip("\"'").split())
    folded = folded.rstrip(".") if folded[:1].isalpha() else folded
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", folded):
            return float(folded)
    return folded or label

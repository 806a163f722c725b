"""What the ids in a dataset mean."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from uer.errors import UerError
from uer.text.base import Tokenizer


@dataclasses.dataclass(frozen=True)
class Schema:
    """A dataset and the model trained on it each carry one."""

    tokenizer: Tokenizer
    own_target_tokenizer: Tokenizer | None = None
    names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """For each column of labels or tags, the string that each id stands for."""

    @property
    def target_tokenizer(self) -> Tokenizer:
        return self.own_target_tokenizer or self.tokenizer

    def state(self) -> dict[str, Any]:
        target = self.own_target_tokenizer
        return {
            "tokenizer": self.tokenizer.state,
            "target_tokenizer": target.state if target else None,
            "names": self.names,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        target = state["target_tokenizer"]
        return cls(
            Tokenizer.from_state(state["tokenizer"]),
            Tokenizer.from_state(target) if target else None,
            state["names"],
        )

    def with_labels_of(self, schemas: Sequence["Schema"]) -> "Schema":
        """Each of this one's columns, with every name that it has in any of the others."""
        names = {
            column: sorted({name for each in schemas for name in each.names.get(column, ())})
            for column in self.names
        }
        return dataclasses.replace(self, names=names)

    def require_same_tokenizers(self, other: "Schema", name: str, other_name: str) -> None:
        pairs = (self.tokenizer, other.tokenizer), (self.target_tokenizer, other.target_tokenizer)
        if any(a.state != b.state and a.fingerprint != b.fingerprint for a, b in pairs):
            raise UerError(
                f"{name} was made with another tokenizer than {other_name}. "
                f"Preprocess its corpus again with --tokenizer_from {other_name}."
            )

"""A saved model."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from uer import storage
from uer.data.schema import Schema
from uer.model.target import Target
from uer.nn.embedder import EMBEDDER
from uer.registry import TARGETS

STORED_FIELDS = ("settings", "weights", "step", "elapsed", "metrics", "origins")


@dataclass
class ModelFile:
    name: str
    settings: dict[str, Any]
    schema: Schema
    weights: dict[str, Tensor]
    step: int = 0
    elapsed: float = 0.0
    metrics: list[dict[str, Any]] = field(default_factory=list)
    """The last train line and the last held-out line of the run that made it."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each setting that was not left at its default, the layer that it came from."""

    @classmethod
    def open(cls, path: str | Path) -> "ModelFile":
        content = storage.load(path, "model", "checkpoint")
        storage.verify(path)
        fields = {name: content[name] for name in STORED_FIELDS if name in content}
        file = cls(str(path), schema=Schema.from_state(content), **fields)
        if "framing_version" not in file.settings:
            tokenizer = file.schema.tokenizer.with_template(file.schema.tokenizer.plain_template)
            file.schema = replace(file.schema, tokenizer=tokenizer)
            file.settings = file.settings | {"framing_version": None}
        return file

    def content(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED_FIELDS} | self.schema.state()

    @property
    def has_targets(self) -> bool:
        return bool(known_targets(self.settings))

    @property
    def reads_verbatim(self) -> bool:
        """Whether it was trained on transformers' ids, and not on those of UER's datasets."""
        return self.settings.get("reads_verbatim", False)

    @property
    def fingerprint(self) -> str:
        """Tells sets of weights apart, from a sample of each tensor."""
        weights = (w for name, w in self.weights.items() if not name.startswith(EMBEDDER))
        samples = [w.flatten()[:: w.numel() // 64 + 1].tolist() for w in weights]
        return hashlib.sha256(repr(samples).encode()).hexdigest()


def known_targets(settings: dict[str, Any]) -> list[Target]:
    """A model's targets; or none, if any of them comes from a plugin that is not loaded."""
    names = settings["target"]
    is_known = all(name in TARGETS for name in names)
    return [part for name in names for part in TARGETS[name]] if is_known else []

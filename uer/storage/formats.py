"""UER's own datasets, models and checkpoints, and the upgrade of older formats on opening."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import torch

from uer.errors import UerError
from uer.storage.atomic import replacing
from uer.storage.torch_files import is_torch_zip, load_restricted

FORMAT = 2


def save(path: Path, kind: str, content: dict[str, Any]) -> None:
    """`content` must hold only tensors and JSON values, or it will not open again."""
    with replacing(path) as file:
        torch.save({"format": FORMAT, "kind": kind} | content, file)


def load(path: str | Path, *kinds: str) -> dict[str, Any]:
    """One of UER's own files, which must be of one of these kinds."""
    content = load_restricted(path)
    if not (isinstance(content, dict) and isinstance(content.get("format"), int)):
        fix = "make one from a corpus with" if kinds[0] == "dataset" else "train one with"
        script = "preprocess.py" if kinds[0] == "dataset" else "pretrain.py"
        raise UerError(f"{path} is not a UER {kinds[0]}; {fix} {script}.")
    if content["format"] > FORMAT:
        raise UerError(
            f"{path} has format {content['format']}, newer than the {FORMAT} that this version "
            "reads. Upgrade UER."
        )
    if content.get("kind") not in kinds:
        raise UerError(f"{path} is a {content.get('kind')}, but a {kinds[0]} is needed here.")
    return _from_format_1(content) if content["format"] == 1 else content


def kind_of(path: Path) -> str | None:
    """Dataset, model or checkpoint, if this is one of UER's own files and it opens."""
    with contextlib.suppress(UerError):
        if path.is_file() and is_torch_zip(path):
            return load(path, "dataset", "model", "checkpoint")["kind"]
    return None


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It kept a run's whole identity among its settings, and had no run id."""
    if "identity" not in content:
        return content
    settings = dict(content["identity"]["settings"])
    # A later stage's files know the stage before by this hash.
    digest = hashlib.blake2b(repr((sorted(settings.items()),)).encode(), digest_size=8).digest()
    identity = {
        "update_size": settings.pop("batch_size x accumulation_steps x world_size"),
        "datasets": settings.pop("the training data"),
        "held_out": settings.pop("the held-out data"),
        "source": settings.pop("the pretrained model"),
        "plugins": content["identity"]["plugins"],
        "settings": settings,
    }
    return content | {"identity": identity, "run_id": f"{int.from_bytes(digest):x}"}

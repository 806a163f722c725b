"""The model card. Its last line is a checksum, by which an unedited export is recognised."""

import json
import re
import zlib

from uer.interop.huggingface.exporting import Converted
from uer.interop.huggingface.published import Published
from uer.model.model_file import ModelFile


def model_card(file: ModelFile, converted: Converted, name: str) -> bytes:
    options, task = converted.options, converted.pipeline or "feature-extraction"
    facts = {
        "Architecture": converted.architecture,
        "Layers, width, heads": f"{options.layers_num}, {options.hidden_size}, {options.heads}",
        "Tokenizer": file.schema.tokenizer.description(),
        "Target": " ".join(file.settings["target"]) or "none",
        "Updates in UER": f"{file.step:,}",
    }
    source, base = Published.of(file.settings), ""
    if source.name:
        facts["Started from"] = source.name
        base = f"base_model: {_as_literal(source.name)}\n" if source.is_on_hub else ""
    loader, call = "pipeline", f'("{task}", model={_as_literal(name)})'
    if task == "text2text-generation":  # transformers 5 has no such pipeline.
        loader, call = "AutoModelForSeq2SeqLM", f".from_pretrained({_as_literal(name)})"
    if labels := converted.config.get("id2label"):
        facts["Labels"] = ", ".join(labels.values())
    for line in file.metrics:
        scores = (f"{k} {v:.4g}" for k, v in line.items() if k.startswith(("loss", "acc")) and v)
        facts["Held-out scores" if line["split"] == "valid" else "Training scores"] = ", ".join(
            scores
        )
    if converted.left_out:
        facts["Left out"] = ", ".join(converted.left_out)
    rows = "\n".join(f"| {label} | {_as_text(text)} |" for label, text in facts.items())
    return _signed(
        f"""---
library_name: transformers
pipeline_tag: {task}
{base}tags: [uer]
---

# {_as_text(name)}

Exported from UER. Before you publish it, add its training data, intended use and licence, and
credit any model that it started from.

| | |
|---|---|
{rows}

```python
from transformers import {loader}

model = {loader}{call}
```

""".encode()
    )


def _as_text(text: str) -> str:
    """Markdown that shows as it is, on one line."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return re.sub(r"[\\`*\[\]<>|&#~$]|\b_|_\b|:(?=//)", lambda mark: f"&#{ord(mark[0])};", visible)


def _as_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def is_unedited(card: bytes) -> bool:
    return card == _signed(card.rpartition(b"<!--")[0])


def _signed(text: bytes) -> bytes:
    return text + f"<!-- uer export {zlib.crc32(text):08x} -->\n".encode()

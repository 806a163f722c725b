"""The model card. Its last line is a checksum, by which an unedited export is recognised."""

import zlib

from uer.interop.huggingface.exporting import Converted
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
    for line in file.metrics:
        scores = (f"{k} {v:.4g}" for k, v in line.items() if k.startswith(("loss", "acc")) and v)
        facts["Held-out scores" if line["split"] == "valid" else "Training scores"] = ", ".join(
            scores
        )
    if converted.left_out:
        facts["Left out"] = ", ".join(converted.left_out)
    rows = "\n".join(f"| {label} | {text} |" for label, text in facts.items())
    return _signed(
        f"""---
library_name: transformers
pipeline_tag: {task}
tags: [uer]
---

# {name}

Exported from UER. Before you publish it, add its training data, intended use and licence, and
credit any model that it started from.

| | |
|---|---|
{rows}

```python
from transformers import pipeline

model = pipeline("{task}", model="{name}")
```

""".encode()
    )


def is_unedited(card: bytes) -> bool:
    return card == _signed(card.rpartition(b"<!--")[0])


def _signed(text: bytes) -> bytes:
    return text + f"<!-- uer export {zlib.crc32(text):08x} -->\n".encode()

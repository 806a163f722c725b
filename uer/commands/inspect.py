"""`uer inspect`: what a dataset or a model holds, and how a target sees the data."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uer import storage
from uer.commands.flags import Sections, checked, component_sections, headed, read_settings
from uer.data.dataset import Dataset
from uer.data.example import Example
from uer.data.findings import what_was_read
from uer.data.loader import LoaderContext, SequenceOptions
from uer.data.schema import Schema
from uer.data.stream import Stream
from uer.errors import UerError
from uer.interop.huggingface.published import Published
from uer.interop.loading import open_model
from uer.logs.metrics import as_json
from uer.logs.terminal import printable
from uer.model.model_file import ModelFile
from uer.model.objective import Objective, TargetChoice
from uer.model.target import built_in_targets
from uer.plugins import PluginOptions
from uer.registry import TARGETS
from uer.settings import Origin, Settings, names_of, option
from uer.text.base import SPECIAL_TOKENS, Tokenizer

MOST_MEASURED, SAMPLED_FOR_LABELS = 1_000_000, 32
POSITIONAL = "path"
Rows = list[tuple[str, str]]


@dataclass
class InspectOptions:
    """Inspection"""

    dataset_path: str | None = option(None, "a dataset")
    load_model_path: str | None = option(None, "or a model")
    examples: int = option(
        0, "show so many of a dataset's examples as the model sees them", minimum=0, maximum=2**20
    )
    seed: int = option(7, "decides which examples, and their masks", minimum=0)


def sections() -> Sections:
    own = headed(InspectOptions, PluginOptions, TargetChoice, SequenceOptions)
    return own + component_sections(TARGETS)


def inspect(path: str | os.PathLike[str] | None = None, /, **typed: Any) -> str:
    """A readable summary of a dataset or a model."""
    settings = checked(read_settings(typed), sections())
    options = settings.take(InspectOptions)
    paths = [
        os.fspath(each) for each in (path, options.dataset_path, options.load_model_path) if each
    ]
    if len(paths) != 1:
        raise UerError("Name one dataset or model to inspect.")
    content = {"kind": "model"}
    if Path(paths[0]).is_file() or options.dataset_path or Path(paths[0]).suffix in (".pt", ".bin"):
        content = storage.load(paths[0], "dataset", "model", "checkpoint")
    if content["kind"] != "dataset":
        if options.examples:
            raise UerError(f"--examples needs a dataset, but {paths[0]} is a {content['kind']}.")
        return table([(content["kind"], paths[0]), *_model_rows(open_model(paths[0]))])
    storage.verify(paths[0])
    dataset = Dataset(content, paths[0])
    parts = [table(summary(dataset) + _length_rows(dataset))]
    if options.examples:
        parts += _examples(dataset, settings, options)
    return "\n\n".join(parts)


def main(path: tuple[str, ...] = (), **typed: Any) -> None:
    if len(path) > 1:
        raise UerError("Name one dataset or model to inspect.")
    print(inspect(*path, **typed))


def table(rows: Rows) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(printable(f"{label:<{width}}  {text}") for label, text in rows)


def summary(dataset: Dataset) -> Rows:
    counts = dataset.summary
    left_out = ", ".join(f"{count:,} {what}" for what, count in counts["left_out"].items())
    return [
        ("dataset", f"{dataset.name} ({dataset.layout} layout)"),
        *what_was_read(dataset),
        *_tokenizer_rows(dataset.schema),
        ("documents" if dataset.layout == "documents" else "records", f"{counts['records']:,}"),
        ("lines", f"{counts['lines']:,}"),
        ("tokens", f"{counts['tokens']:,}"),
        ("unknown", f"{counts['unknown_rate']:.3%}"),
        ("left out", left_out or "nothing"),
    ]


def _tokenizer_rows(schema: Schema) -> Rows:
    tokenizers = {"tokenizer": schema.tokenizer, "target tokenizer": schema.own_target_tokenizer}
    return [(role, t.description()) for role, t in tokenizers.items() if t]


def _schema_rows(schema: Schema) -> Rows:
    rows = _tokenizer_rows(schema)
    for column, names in schema.names.items():
        rows.append(
            (column, f"{len(names):,} values: {', '.join(names[:10])}{', ...' * (len(names) > 10)}")
        )
    return rows


def _length_rows(dataset: Dataset) -> Rows:
    def spread(count: int, first_token: Any) -> str:
        units = np.arange(0, count, -(-count // MOST_MEASURED))
        lengths = first_token(units + 1) - first_token(units)
        low, median, high, top = np.percentile(lengths, [0, 50, 95, 100])
        sampled = f" (of {len(units):,} sampled)" if len(units) < count else ""
        middle = f"median {median:,.0f}, mean {lengths.mean():,.1f}"
        return f"min {low:,.0f}, {middle}, 95% {high:,.0f}, max {top:,.0f}{sampled}"

    offsets = dataset.line_offsets
    defaults = " ".join(f"--{name} {as_json(value)}" for name, value in dataset.defaults.items())
    return [
        ("tokens a line", spread(len(dataset.lines), lambda lines: offsets[lines])),
        (
            "tokens a record",
            spread(len(dataset.records), lambda r: offsets[dataset.record_offsets[r]]),
        ),
        ("defaults", defaults or "none"),
    ]


def _model_rows(file: ModelFile) -> Rows:
    values = sum(weight.numel() for weight in set(file.weights.values()))  # Tied ones count once.
    settings = file.settings | {"published": Published.of(file.settings).name or None}
    return [
        ("step", f"{file.step:,}"),
        ("parameters", f"{values:,}"),
        *_schema_rows(file.schema),
        *((line["split"], as_json(line)) for line in file.metrics),
        *(
            (
                f"--{name}",
                as_json(value) + (f"  ({file.origins[name]})" if name in file.origins else ""),
            )
            for name, value in settings.items()
            if value not in (None, [])
        ),
    ]


def _examples(dataset: Dataset, settings: Settings, options: InspectOptions) -> list[str]:
    defaults = _usual_target(dataset.layout) | dataset.defaults
    settings = settings.with_layer(Origin.DATASET, defaults)
    objective, sequences = Objective(settings), settings.take(SequenceOptions)
    used = names_of([InspectOptions, PluginOptions, SequenceOptions]) | objective.values.keys()
    settings.reject_unused(used, f"--target {objective.name}")
    schema = objective.extended(dataset.schema)
    context = LoaderContext(
        dataset.read_as(schema, dataset.name), sequences, objective.visibility[0]
    )
    stream = Stream([objective.examples(context)], [], options.seed)
    examples = stream.examples(range(max(options.examples, SAMPLED_FOR_LABELS)), 0.0)
    names = {term: _token_names(term, examples, schema) for term in examples[0].terms}
    for target in objective.targets:
        if column := target.loss.label_column:
            names[target.name] = schema.names[column]
    return [show(example, schema, names) for example in examples[: options.examples]]


def _usual_target(layout: str) -> dict[str, str]:
    """For a layout that the default target does not read, the built-in target that does."""
    if layout == Objective(Settings({})).layout:
        return {}
    return next(
        ({"target": t.name} for t in built_in_targets() if t.loader.layouts[0] == layout), {}
    )


def _token_names(term: str, examples: list[Example], schema: Schema) -> list[str] | None:
    """Labels are shown as tokens if they could be ids, and are more than a few classes' numbers."""
    given = [labels for example in examples if len(labels := example.terms[term].labels)]
    if not given or given[0].dtype.kind not in "iu":
        return None
    pieces = schema.target_tokenizer.pieces
    return pieces if len(SPECIAL_TOKENS) <= max(map(np.max, given)) < len(pieces) else None


def show(example: Example, schema: Schema, names: dict[str, list[str] | None]) -> str:
    def spelled(ids: np.ndarray, tokenizer: Tokenizer) -> str:
        return " ".join(tokenizer.pieces[index] for index in ids)

    rows = [("input", spelled(example.tokens, schema.tokenizer))]
    if example.segments is not None:
        rows.append(("segments", " + ".join(map(str, np.bincount(example.segments))) + " tokens"))
    decoded = example.decoder_tokens
    if decoded is not None:
        rows.append(("decoder", spelled(decoded, schema.target_tokenizer)))
    rows += [
        (name, " ".join(f"{v:g}" for v in values.tolist()))
        for name, values in example.columns.items()
    ]
    for term, (labels, at) in example.terms.items():
        known, values = names[term], (np.ravel(label).tolist() for label in labels)
        shown = [",".join([known[a] if known else f"{a:g}", *map(str, b)]) for a, *b in values]
        if at is not None and len(at) == len(labels):
            places = (",".join(map(str, np.ravel(row))) for row in at)
            shown = [f"{place}:{label}" for place, label in zip(places, shown, strict=True)]
        rows.append((term, " ".join(shown)))
    return table(rows)

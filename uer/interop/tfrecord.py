"""Reads the TFRecord files that Google's BERT pre-trains on, without TensorFlow."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uer.data.example import Example
from uer.errors import UerError
from uer.interop.examples import ExampleFile

HEADER, FOOTER = struct.Struct("<QI"), struct.Struct("<I")
CHECKSUM_OFFSET = 0xA282EAD8
# The part of tf.train.Example that these files use.
PROTOTYPE = """
name: "example.proto" syntax: "proto3"
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature"
  field { name: "floats" number: 2 type_name: "Floats" }
  field { name: "ints" number: 3 type_name: "Ints" } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


def is_tfrecord(start: bytes) -> bool:
    if len(start) < HEADER.size:
        return False
    return _checksum(start[:8]) == HEADER.unpack_from(start)[1]


def open_tfrecord(path: Path) -> ExampleFile:
    length, first = next(_examples(path))
    defaults = {"target": ["bert" if "nsp" in first.terms else "mlm"], "seq_length": length}
    return ExampleFile(path, defaults, lambda: (example for _, example in _examples(path)))


def _checksum(data: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + CHECKSUM_OFFSET) % 2**32


def _payloads(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while header := file.read(HEADER.size):
            size = HEADER.unpack(header)[0] if is_tfrecord(header) else 0
            payload = file.read(size)
            if not size or file.read(FOOTER.size) != FOOTER.pack(_checksum(payload)):
                raise UerError(
                    f"{path} is damaged or incomplete before byte {file.tell():,}. "
                    "Copy or write it again."
                )
            yield payload


@functools.cache
def _message_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    prototype = text_format.Parse(PROTOTYPE, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([prototype])["Example"]


def _examples(path: Path) -> Iterator[tuple[int, Example]]:
    """Each with its padded length."""
    from google.protobuf.message import DecodeError

    for number, payload in enumerate(_payloads(path), 1):
        try:
            features = {
                entry.key: np.array(entry.value.ints.value or entry.value.floats.value)
                for entry in _message_class().FromString(payload).features.entries
            }
            yield len(features["input_ids"]), _example(features)
        except (DecodeError, IndexError, KeyError) as error:
            problem = f"it lacks {error.args[0]}" if isinstance(error, KeyError) else error
            raise UerError(
                f"{path}, record {number:,} is not BERT's pre-training data: {problem}. "
                "Use the output of create_pretraining_data.py."
            ) from None


def _example(features: dict[str, np.ndarray]) -> Example:
    real, scored = features["input_mask"] > 0, features["masked_lm_weights"] > 0
    example = Example(features["input_ids"][real], features["segment_ids"][real])
    positions = features["masked_lm_positions"][scored]
    example.predict("mlm", features["masked_lm_ids"][scored], at=positions)
    if "next_sentence_labels" in features:
        example.predict("nsp", features["next_sentence_labels"])
    return example

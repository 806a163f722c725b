"""Importing this registers the built-in corpus layouts."""

from uer.corpus import documents, rows  # noqa: F401

"""The built-in targets, one to a file. They use nothing that a plugin could not."""

from uer.targets import bert, bilm, cls, lm, mlm, ner, nsp, regression, s2s

__all__ = ["bert", "bilm", "cls", "lm", "mlm", "ner", "nsp", "regression", "s2s"]

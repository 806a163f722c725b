"""The built-in targets, one to a file. They use only the public names that a plugin has."""

from uer.targets import bert, bilm, cls, lm, mlm, ner, nsp, regression, s2s

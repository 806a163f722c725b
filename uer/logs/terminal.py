"""Users' text, made safe to print."""

import re

# Control characters, line separators, and what reverses the direction of the text after it.
UNPRINTABLE = re.compile("[\\0-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069\\ud800-\\udfff]")


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)

"""Options say what can be set, and settings say what was set, and where."""

from uer.settings.layers import GIVEN, Origin, Settings, take_only
from uer.settings.options import (
    Flag,
    NoOptions,
    flags_of,
    for_held_out,
    given_names,
    names_of,
    option,
    values_of,
)

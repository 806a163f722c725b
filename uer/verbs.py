"""The methods of a model as functions of its path, one for each command."""

from collections.abc import Callable
from typing import Any

from uer.inference.model import LoadOptions, Model, load
from uer.settings import names_of


def _verb(method: Callable[..., Any]) -> Callable[..., Any]:
    def verb(load_model_path: Any, *args: Any, **typed: Any) -> Any:
        loading = {name: typed.pop(name) for name in names_of([LoadOptions]) & typed.keys()}
        return method(load(load_model_path, **loading), *args, **typed)

    verb.__name__, verb.__doc__ = method.__name__, method.__doc__
    return verb


embed = _verb(Model.embed)
predict = _verb(Model.predict)
evaluate = _verb(Model.evaluate)
fill_mask = _verb(Model.fill_mask)
generate = _verb(Model.generate)

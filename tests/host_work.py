"""Records what the host does for a GPU: the operators that it launches, and where it waits."""

import collections
import contextlib

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
# Views in all but their schema.
RESHAPES = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
VALUE_DEPENDENT = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class HostWork(TorchDispatchMode):
    """Counts operators outside compiled regions. Views and allocations launch nothing."""

    supports_higher_order_operators = True

    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.compiled_calls = collections.Counter(), [], 0
        self.is_in_compiled_code = False

    @classmethod
    def ignore_compile_internals(cls):
        return True

    @contextlib.contextmanager
    def seeing_compiled_regions(self):
        """Compiles with a backend that tells this recorder when a traced graph runs."""

        def marking(graph, _):
            def run(*args):
                self.compiled_calls += 1
                self.is_in_compiled_code = True
                try:
                    return graph(*args)
                finally:
                    self.is_in_compiled_code = False

            return make_boxed_func(run)

        backend = aot_autograd(fw_compiler=marking, keep_inference_input_mutations=True)
        with torch.compiler.set_stance(force_backend=backend):
            yield

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        devices = {x.device.type for x in tree_leaves((args, result)) if torch.is_tensor(x)}
        if "cuda" in devices and not isinstance(operator, torch._ops.HigherOrderOperator):
            if waits(operator, args, kwargs, devices):
                self.waits.append(str(operator))
            is_free = operator.is_view or operator.overloadpacket in ALLOCATIONS + RESHAPES
            if not (is_free or self.is_in_compiled_code):
                self.launches[operator.overloadpacket.__name__] += launch_count(operator, args)
        return result


def waits(operator, args, kwargs, devices):
    if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(i is not None and (i.dtype == torch.bool or i.is_cpu) for i in args[1])
    if operator in (aten._to_copy.default, aten.copy_.default) and "cpu" in devices:
        return not (kwargs.get("non_blocking") or args[2:] == (True,))
    return any(tag in operator.tags for tag in VALUE_DEPENDENT)


def launch_count(operator, args):
    """An operator on lists is one launch only if their tensors have matching shapes."""
    lists = [arg for arg in args if isinstance(arg, list) and arg and torch.is_tensor(arg[0])]
    shapes = {tuple(x.shape for x in each) for each in lists}
    return len(lists[0]) if "foreach" in operator.__name__ and len(shapes) > 1 else 1

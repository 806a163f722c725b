"""A packed weight is never stale, and watching a weight does not disturb it."""

import copy
import weakref

import pytest
import torch

from tests.kernels.support import encoder_and_batch
from uer.kernels.packed_weights import PackedWeights
from uer.optim.bert_adam import BertAdam
from uer.optim.lamb import Lamb

CHANGES = {
    "in place": lambda w: w.detach().mul_(2),
    "a row of data": lambda w: w.data[3].zero_(),
    "other data": lambda w: setattr(w, "data", torch.randn(8, 8)),
    "transposed data": lambda w: setattr(w, "data", w.data.T),
    "fewer rows": lambda w: setattr(w, "data", w.data[:4]),
    "as an output": lambda w: torch.mm(torch.eye(8), torch.eye(8), out=w.data),
    "its storage": lambda w: w.untyped_storage().fill_(0),
    "many at once": lambda w: torch._foreach_add_([w.data], 1),
}


def new_weight():
    return torch.nn.Parameter(torch.randn(8, 8))


def pack(weight):
    return weight.detach().clone()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", CHANGES)
def test_two_caches_each_notice_every_change(change, mode):
    with mode():
        weight, caches = new_weight(), [PackedWeights(), PackedWeights()]
        for _ in range(2):
            before = [cache.get(weight, pack) for cache in caches]
            weight.bfloat16(), weight.index_select(0, torch.arange(2))  # Reading changes nothing.
            assert all(c.get(weight, pack) is old for c, old in zip(caches, before, strict=True))
            CHANGES[change](weight)
            for cache in caches:
                assert torch.equal(cache.get(weight, pack), weight)


def test_a_write_through_an_older_view_is_noticed():
    weight, cache = new_weight(), PackedWeights()
    row = weight.data[3]
    with torch.inference_mode():
        cache.get(weight, pack)
    row.zero_()
    assert torch.equal(cache.get(weight, pack), weight)


@pytest.mark.parametrize("was_packed", [False, True])
@pytest.mark.parametrize("share", [lambda w: w.detach().numpy(), torch.Tensor.share_memory_])
def test_memory_that_others_can_write_to_is_not_packed(share, was_packed):
    weight, cache = new_weight(), PackedWeights()
    if was_packed:
        assert cache.get(weight, pack) is not None
    share(weight)
    assert cache.get(weight, pack) is None


def test_an_entry_dies_with_its_weight_and_is_not_copied():
    weight, cache = new_weight(), PackedWeights()
    packed = weakref.ref(cache.get(weight, pack))
    assert copy.deepcopy(cache).get(weight, pack) is not packed()
    assert packed() is not None
    del weight
    assert packed() is None


OPTIMIZERS = {
    "bertadam": BertAdam,
    "lamb": Lamb,
    "adamw": lambda params: torch.optim.AdamW(params, fused=True),
    "sgd": lambda params: torch.optim.SGD(params, lr=0.01, fused=True),
}


@pytest.fixture
def two_threads():
    """torch refuses to end copy-on-write sharing from inside a parallel loop."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("keeps_cache", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_watched_weights_train_as_others_do(two_threads, name, keeps_cache):
    results = []
    for watches in (False, True):
        torch.manual_seed(0)
        (encoder, batch), cache = encoder_and_batch(hidden_size=256), PackedWeights()
        optimizer = OPTIMIZERS[name](encoder.parameters())
        for _ in range(3):
            for weight in encoder.parameters() if watches else ():
                assert torch.equal(
                    (cache if keeps_cache else PackedWeights()).get(weight, pack), weight
                )
            encoder(batch).sin().mean().backward()
            optimizer.step()
        results.append(encoder.state_dict())
    torch.testing.assert_close(*results, atol=0, rtol=0)

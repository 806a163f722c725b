import torch

from uer.kernels.embedding import lookup


def test_lookup_equals_torchs_embedding_with_repeated_ids():
    torch.manual_seed(0)
    ids, weight = torch.randint(9, (50,)), torch.randn(12, 4, requires_grad=True)
    outputs = lookup(ids, weight), torch.nn.functional.embedding(ids, weight)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), weight) for out in outputs))

"""The same training in compiled transformers, as an expert would set it up.

It has half precision, fused AdamW, full rows with no mask, one batch that is already on the device,
and BERT's head on the masked positions only. No other module imports transformers.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uer.commands.check_device.speed import Speed, Workload, measure
from uer.kernels.precision import autocast, fastest_precision
from uer.nn.options import TransformerOptions

MASK_RATE = 0.15


def peer_speed(workload: Workload, device: torch.device) -> Speed:
    import transformers

    transformers.logging.set_verbosity_error()
    shape, precision = (workload.batch_size, workload.seq_length), fastest_precision(device.type)
    tokens = torch.randint(workload.vocab_size, shape, device=device)
    build = _gpt2 if workload.preset.startswith("gpt2") else _bert
    model, loss = build(transformers, workload.settings.take(TransformerOptions), workload, tokens)
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-5, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    compiled = torch.compile(loss, dynamic=False)

    def update() -> int:
        with autocast(device, precision):
            value = compiled()
        scaler.scale(value).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return tokens.numel()

    return measure(update, device)


def _bert(
    transformers: Any, sizes: TransformerOptions, workload: Workload, tokens: Tensor
) -> tuple[Any, Callable[[], Tensor]]:
    model = transformers.BertForPreTraining(
        transformers.BertConfig(
            vocab_size=_aligned(workload.vocab_size),
            hidden_size=sizes.hidden_size,
            num_hidden_layers=sizes.layers_num,
            num_attention_heads=sizes.heads,
            intermediate_size=sizes.feedforward_width,
        )
    )
    masked = int(MASK_RATE * tokens.numel()) // 8 * 8
    at, segments = torch.randperm(tokens.numel())[:masked].to(tokens.device), tokens % 2

    def loss() -> Tensor:
        output = model.bert(tokens, token_type_ids=segments)
        logits = model.cls.predictions(output.last_hidden_state.flatten(0, 1)[at])
        pairs = model.cls.seq_relationship(output.pooler_output)
        return F.cross_entropy(logits, tokens.flatten()[at]) + F.cross_entropy(
            pairs, segments[:, 0]
        )

    return model, loss


def _gpt2(
    transformers: Any, sizes: TransformerOptions, workload: Workload, tokens: Tensor
) -> tuple[Any, Callable[[], Tensor]]:
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(
            vocab_size=_aligned(workload.vocab_size),
            n_embd=sizes.hidden_size,
            n_layer=sizes.layers_num,
            n_head=sizes.heads,
            activation_function="gelu_pytorch_tanh",
            use_cache=False,
        )
    )
    return model, lambda: model(tokens, labels=tokens).loss


def _aligned(vocab_size: int) -> int:
    return vocab_size + -vocab_size % 64

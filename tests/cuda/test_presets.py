"""The Llama and T5 presets on a GPU, or on the fake one: they prove themselves and never wait."""

from pathlib import Path

import pytest

import uer
from tests.cuda.test_training import host  # noqa: F401
from tests.support import SAMPLES

pytestmark = pytest.mark.cuda
SMALL = {"hidden_size": 32, "layers_num": 1, "feedforward_size": 32, "attention_head_size": 16}
SMALL |= {"vocab_size": 200, "batch_size": 4, "total_steps": 3, "quiet": True}
LLAMA = {"config_path": "llama/tiny", "corpus_path": SAMPLES["documents"], "query_key_norm": True}
LLAMA |= {"rope_scaling": "yarn", "rope_factor": 2}
T5 = {"config_path": "t5/mini", "corpus_path": SAMPLES["parallel"]}


@pytest.mark.parametrize(("flags", "precision"), [(LLAMA, "bf16"), (T5, "fp16")])
def test_they_train_and_generate(host, flags, precision):  # noqa: F811
    uer.pretrain(**SMALL | flags, device="cuda", precision=precision, output_model_path="m.bin")
    assert "running without" not in Path("m.bin.logs/train.log").read_text()
    assert host.launches.total() > 50 and host.waits == []
    limits = {"max_new_tokens": 5, "repetition_penalty": 1.5, "no_repeat_ngram_size": 2}
    on_cpu, on_gpu = (
        uer.generate("m.bin", ["the sea", "rain"], device=device, precision="fp32", **limits)
        for device in ("cpu", "cuda")
    )
    assert on_cpu == on_gpu

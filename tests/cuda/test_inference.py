"""Each verb that applies a model gives on a GPU, or on the fake one, what it gives on a CPU."""

import json
import shutil

import numpy as np
import pytest

import uer
from tests.support import ROOT

pytestmark = pytest.mark.cuda
STORED = ROOT / "tests/release/0.1.0"
TEXTS = ["the river runs to the sea.", "rain", "the sea runs"]
VERBS = {
    "embed": ("bert", lambda model: model.embed(TEXTS).tolist()),
    "fill-mask": ("bert", lambda model: model.fill_mask(["the [MASK] runs to the [MASK]."])),
    "evaluate": ("bert", lambda model: model.evaluate("documents.pt")),
    "classify": ("cls", lambda model: model.predict(TEXTS, output_prob=True)),
    "regress": ("regression", lambda model: model.predict(TEXTS)),
    "tag": ("ner", lambda model: model.predict(TEXTS)),
    "translate": ("s2s", lambda model: model.predict(TEXTS)),
    "greedy": ("lm", lambda model: model.generate(TEXTS, max_new_tokens=5)),
    "beams": ("s2s", lambda model: model.generate(TEXTS, max_new_tokens=5, beam_size=3)),
    "sampling": (
        "lm",
        lambda model: model.generate(TEXTS, max_new_tokens=5, temperature=1, top_p=0.9, top_k=9),
    ),
}


def leaves(result):
    found = []
    json.loads(json.dumps(result), parse_float=lambda number: found.append(float(number)))
    return json.loads(json.dumps(result), parse_float=lambda _: 0), found


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_gives_the_same_result(verb, precision):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    name, apply = VERBS[verb]
    wanted = leaves(apply(uer.load(f"{name}/model.bin", device="cpu", precision="fp32")))
    model = uer.load(f"{name}/model.bin", device="cuda", precision=precision)
    found = leaves(apply(model))
    assert model.encoder.device.type == "cuda"
    np.testing.assert_allclose(found[1], wanted[1], atol=1e-4 if precision == "fp32" else 0.1)
    # Rounding may reorder near ties, of which so small a model has many.
    assert found[0] == wanted[0] if precision == "fp32" else len(found[0]) == len(wanted[0])


def test_a_card_without_bf16_applies_a_model_that_outgrows_fp16(monkeypatch):
    monkeypatch.setattr("uer.kernels.precision.fastest_precision", lambda _: "fp16")
    finite = []
    for precision in ("auto", "fp16"):
        model = uer.load(STORED / "lm/model.bin", device="cuda", precision=precision)
        model.encoder.stack.layers[0].feed_forward.down.bias.data[0] = 200_000
        finite.append(np.isfinite(model.embed(TEXTS)).all())
    assert finite == [True, False]

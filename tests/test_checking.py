import pytest

import uer
from tests.support import ROOT, write
from uer.registry import TARGETS

EXAMPLES = ["sop", "electra", "span_corruption", "simcse", "data2vec", "entity_masking"]
SOUND = """
import random
import numpy as np, torch, torch.nn.functional as F, uer

class Loader(uer.DataLoader):
    def annotate(self, example, rng):
        at = np.sort(rng.permutation(len(example.tokens) - 2)[:3] + 1)
        example.predict("guess", example.tokens[at], at=at)
        example.tokens[at] = self.tokenizer.id("mask")

class Loss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.head = torch.nn.Linear(encoder.hidden_size, len(schema.tokenizer))
        self.scale = 1

    def forward(self, hidden, batch):
        logits = self.head(hidden["guess"]) * self.scale
        return {"guess": F.cross_entropy(logits, batch.labels["guess"], reduction="sum")}

class Trainer(uer.Trainer):
    def after_update(self, progress):
        pass

uer.register_target("mine", Loader, Loss, Trainer)
"""
HIDING = 'example.tokens[at] = self.tokenizer.id("mask")'
FAULTS = {
    "an answer in view": (HIDING, "", "leak"),
    "an answer next door": (
        HIDING,
        "example.tokens[at - 1] = example.tokens[at]; " + HIDING,
        "leak",
    ),
    "an unused parameter": (
        "self.scale = 1",
        "self.scale = 1; self.spare = torch.nn.Linear(1, 1)",
        "gradients.*spare",
    ),
    "a mean": (', reduction="sum"', "", "sums.*mean"),
    "unseeded examples": ("rng.permutation", "np.random.permutation", "reproducible.*rng"),
    "an unseeded loss": ("* self.scale", "* (1 + random.random())", "reproducible.*torch"),
    "batch mates": ("* self.scale", '+ self.head(hidden["guess"].mean(0))', "independent"),
    "a loss that cannot fall": ('{"guess": F', '{"guess": 1e5 * len(logits) + F', "overfit"),
    "unsaved state": ("        pass", "        self.loss.scale *= 1.1", "saving"),
    "a bad figure": (
        "    def after",
        "    def metrics(self, m): return {'odd': np.inf}\n    def after",
        "reports.*odd",
    ),
    "a misnamed term": ('{"guess": F', '{"gues": F', "same names"),
}


@pytest.mark.parametrize(
    "name", [*(n for n in TARGETS if TARGETS.modules[n].startswith("uer.")), *EXAMPLES]
)
def test_built_in_targets_and_examples_pass(name):
    plugin = ROOT / f"examples/{name}.py" if name in EXAMPLES else None
    report = uer.check_target(name, plugin=plugin)
    skipped = {line.split()[1] for line in report.splitlines() if line.startswith("skip")}
    predicts_tokens = name not in ("nsp", "cls", "regression", "ner", "sop", "simcse", "data2vec")
    allowed = {"independent", "accumulation"} if name == "simcse" else set()
    assert skipped == allowed | (set() if predicts_tokens else {"leak"})


def test_the_target_without_a_planted_fault_passes(cli):
    status, report, _ = cli("check-target", "mine", "--plugin", write("mine.py", SOUND))
    assert (status, report.count("ok "), "skip" in report) == (0, 10, False)


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_are_named(fault):
    old, new, message = FAULTS[fault]
    assert old in SOUND
    others = ["processes"] + (["overfit"] if "fall" not in fault else [])
    with pytest.raises(AssertionError, match=f"FAIL .*{message}"):
        uer.check_target(
            "mine", plugin=write("mine.py", SOUND.replace(old, new)), skip_checks=others
        )


def test_a_language_model_that_reads_ahead_is_caught():
    code = "import uer\nfrom uer.targets.lm import *\n"
    code += "uer.register_target('mine', LmDataLoader, LmLoss, options=LmOptions)"
    with pytest.raises(uer.CheckFailed, match=r"FAIL +leak"):
        uer.check_target(
            "mine", plugin=write("mine.py", code), skip_checks=["processes", "overfit"]
        )


def test_a_contrastive_target_that_does_not_gather_is_caught():
    code = (ROOT / "examples/simcse.py").read_text().replace("uer.gather(second)", "second, 0")
    with pytest.raises(uer.CheckFailed, match=r"FAIL +processes.*uer\.gather"):
        uer.check_target("simcse", plugin=write("mine.py", code))

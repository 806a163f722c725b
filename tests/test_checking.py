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
    "an answer in view in one example of twenty": (
        HIDING,
        "if rng.random() > 0.05: " + HIDING,
        "leak",
    ),
    "BERT's masking, skipped in one example of twenty": (
        HIDING,
        "if rng.random() > 0.05: uer.Masker(self.dataset).hide(example, at, rng)",
        "leak",
    ),
    "a Loss that reads its labels now and then": (
        "* self.scale",
        '+ (batch.at["guess"] % 20 == 0).mul(batch.labels["guess"])[:, None] * self.head.bias',
        "leak",
    ),
    "a frozen weight that shares memory with a trained one": (
        "self.scale = 1",
        "self.scale = 1; self.old = torch.nn.Parameter(self.head.bias.data, requires_grad=False)",
        "frozen.*old",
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
    assert (status, report.count("ok "), "skip" in report) == (0, 11, False)


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_are_named(fault):
    old, new, message = FAULTS[fault]
    assert old in SOUND
    others = ["processes"] + (["overfit"] if "fall" not in fault else [])
    with pytest.raises(AssertionError, match=f"FAIL .*{message}"):
        uer.check_target(
            "mine", plugin=write("mine.py", SOUND.replace(old, new)), skip_checks=others
        )


def test_a_target_that_asks_for_fixed_shapes_must_ignore_filler():
    fixed = SOUND.replace("Trainer)\n", "Trainer, fixed_shapes=True)\n")
    flags = {"skip_checks": ["processes", "overfit", "leak"]}
    assert "ok    filler" in uer.check_target("mine", plugin=write("mine.py", fixed), **flags)
    penalised = fixed.replace('reduction="sum")', 'reduction="sum") + logits.square().sum()')
    with pytest.raises(uer.CheckFailed, match=r"FAIL +filler.*batch\.scored"):
        uer.check_target("mine", plugin=write("mine.py", penalised), **flags)


TWO_TERMS = """
import uer

class Loader(uer.DataLoader):
    def annotate(self, example, rng):
        answer = example.tokens[1]
        example.tokens[1] = self.tokenizer.id("mask")
        self.masker.mask(example, rng, "mlm")
        example.predict("first", answer, at=1)
        if rng.random() < SHARE:
            example.tokens[0] = answer

class Loss(uer.Loss):
    def __init__(self, encoder, schema, options):
        super().__init__(encoder, schema, options)
        self.head = uer.MaskedTokenHead(encoder)

    def forward(self, hidden, batch):
        return {name: self.head.score(hidden[name], batch.labels[name]) for name in hidden}

uer.register_target("mine", Loader, Loss)
"""
QUICK = ["processes", "overfit"]


@pytest.mark.parametrize("share", [0.25, 0.05])
def test_a_leak_in_one_of_two_terms_is_named(share):
    plugin = write("mine.py", TWO_TERMS.replace("SHARE", str(share)))
    with pytest.raises(uer.CheckFailed, match=r"FAIL +leak .*'first'"):
        uer.check_target("mine", plugin=plugin, skip_checks=QUICK)


def test_a_term_without_a_gradient_is_named():
    code = TWO_TERMS.replace("SHARE", "0").replace(
        "return {name:", "return {'first': hidden['first'].detach().square().sum()} | {name:"
    )
    plugin = write("mine.py", code.replace("for name in hidden", "for name in ['mlm']"))
    with pytest.raises(uer.CheckFailed, match=r"FAIL +gradients .*'first'"):
        uer.check_target("mine", plugin=plugin, skip_checks=[*QUICK, "leak"])


OWN_MASKING = """draws = rng.random(3)
        example.tokens[at[draws < 0.8]] = self.tokenizer.id("mask")
        example.tokens[at[draws > 0.9]] = rng.integers(len(self.tokenizer))"""


@pytest.mark.parametrize(
    "code", [TWO_TERMS.replace("SHARE", "0"), SOUND.replace(HIDING, OWN_MASKING)], ids="01"
)
def test_answers_among_as_many_random_tokens_are_no_leak(code):
    assert "ok    leak" in uer.check_target(
        "mine", plugin=write("mine.py", code), skip_checks=QUICK
    )


def test_the_tokenizer_and_init_flags_reach_the_checked_model():
    demands = "assert len(schema.tokenizer) < 200 and not encoder.state_dict()[ZERO].any()"
    code = SOUND.replace("self.scale = 1", f"self.scale = 1; {demands}")
    code += "ZERO = 'stack.layers.0.feed_forward.down.weight'"
    flags = {"tokenizer": "char", "init": "modern", "skip_checks": [*QUICK, "saving"]}
    assert uer.check_target("mine", plugin=write("mine.py", code), **flags).endswith("passes.")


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

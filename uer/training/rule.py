"""One rule for the batch, rate, warm-up and dropout of a run that trains a model from scratch.

It reads the model's width and depth, the budget and the size of the data, and never the device.
docs/training.md gives the formulas, and what they rest on.
"""

import math
import re
from typing import Any

from uer.data.options import MOST_EXAMPLES_PER_PROCESS
from uer.resources import preset_of, presets, read_config
from uer.settings import Origin
from uer.training.data import RunData
from uer.training.spec import RunSpec

# The best update has 0.58 D^0.571 tokens, in a run of D (Li et al., 2025, "Step Law").
BATCH_FACTOR, BATCH_POWER = 0.58, 0.571
FEWEST_EXAMPLES, FEWEST_TOKENS_PER_PROCESS = 8, 2**11
# A micro-batch has at most so many tokens, and about 5 GB of activations in half precision.
MOST_TOKENS_PER_PASS, MOST_STATES_PER_PASS = 2**15, 2**14 * 12 * 768
BASE_RATE, BASE_WIDTH, BASE_DEPTH, HIGHEST_RATE = 1.5e-3, 256, 4, 5e-3
# Up to here, repeated text is nearly as good as new (Muennighoff et al., 2023).
HARMLESS_PASSES, DROPOUT = 4, 0.1
ADAM_BETA2 = 0.98
ENOUGH_LABELS_PER_TOKEN = 0.125
STEPS_ASSUMED_PER_MINUTE = 500
# The weights in a model's layers, for each token of the corpus.
SUITABLE_WEIGHTS, FAR_TOO_MANY_WEIGHTS = 2, 10
SIZE_NAMES = "(tiny|mini|small|medium|base|large)"


def ruled_defaults(spec: RunSpec, data: RunData) -> dict[str, Any]:
    """Each value suits those of the others that the user gave."""
    chosen = {} if _has_own_batch(spec) else _batch(spec, data)
    size = math.prod(chosen.values()) * spec.placement.world_size if chosen else spec.update_size
    steps, tokens = _steps(spec, data, size), size * data.tokens_per_example
    style = spec.architecture.style
    rate = BASE_RATE * BASE_WIDTH / style.hidden_size * (BASE_DEPTH / style.layers_num) ** 0.25
    # Updates that are small for the run's length are noisy. The rule's own are over half the best.
    rate *= min(2 * tokens / _best_update(steps * tokens), 1) ** 0.5
    # So are those of a target with few labels, such as one for each text.
    sparsity = min(max(data.labels_per_token / ENOUGH_LABELS_PER_TOKEN, 0.01), 1) ** 0.75
    rate = min(rate, HIGHEST_RATE) * sparsity * spec.optimization.factory.rate_factor
    is_repeated = (steps - 1) * size > HARMLESS_PASSES * len(data.stream)
    # A contrastive target may have nothing but dropout to tell two views of a text apart.
    has_dropout = is_repeated or spec.architecture.objective.examples_interact
    return chosen | {
        "learning_rate": float(f"{rate:.2g}"),
        "warmup": round(min(max(3 / steps**0.5, 0.01), 0.2), 2),
        "dropout": DROPOUT if has_dropout else 0.0,
        "adam_beta2": ADAM_BETA2,
    }


def _has_own_batch(spec: RunSpec) -> bool:
    """Where examples interact, the batch is part of the objective."""
    is_given = spec.origins.keys() & {"batch_size", "accumulation_steps"}
    return bool(is_given) or spec.architecture.objective.examples_interact


def _steps(spec: RunSpec, data: RunData, update_size: int) -> int:
    minutes = spec.budget.train_minutes or 0
    counted = spec.budget.steps(len(data.stream), update_size)
    return counted or math.ceil(minutes * STEPS_ASSUMED_PER_MINUTE)


def _best_update(run_tokens: float) -> float:
    return BATCH_FACTOR * run_tokens**BATCH_POWER


def _batch(spec: RunSpec, data: RunData) -> dict[str, int]:
    style, processes = spec.architecture.style, spec.placement.world_size
    length, epoch = data.tokens_per_example, data.tokens_per_example * len(data.stream)
    fitting = MOST_STATES_PER_PASS / (style.hidden_size * style.layers_num)
    per_pass = _power_of_two(min(fitting, MOST_TOKENS_PER_PASS) / length)
    if spec.budget.epochs:
        size = _power_of_two(_best_update(spec.budget.epochs * epoch) / length)
    else:
        # A larger update makes this run longer, so it neither accumulates nor wears the data out.
        steps = _steps(spec, data, 1)
        best = _best_update(steps) ** (1 / (1 - BATCH_POWER))
        fewest = min(FEWEST_TOKENS_PER_PROCESS * processes, epoch)
        tokens = max(min(best, HARMLESS_PASSES * epoch / steps), fewest)
        size = min(_power_of_two(tokens / length), per_pass * processes)
    per_process = min(math.ceil(max(size, FEWEST_EXAMPLES) / processes), MOST_EXAMPLES_PER_PROCESS)
    passes = math.ceil(per_process / per_pass)
    return {"batch_size": math.ceil(per_process / passes), "accumulation_steps": passes}


def _power_of_two(most: float) -> int:
    return 2 ** max(math.floor(math.log2(most)), 0)


def notes(spec: RunSpec, data: RunData) -> list[str]:
    """What the rule chose, and whether the model suits the corpus."""
    values, origins = spec.values, spec.origins
    chosen = [f"--{n} {v:g}" for n, v in values.items() if origins.get(n) == Origin.RULE]
    told = [f"chosen for this model and budget: {' '.join(sorted(chosen))}"] if chosen else []
    tokens, own = sum(each.builder.dataset.token_count for each in data.training), _weights(values)
    if own > FAR_TOO_MANY_WEIGHTS * tokens:
        sizes = sorted((_weights(read_config(name)), name) for name in _similar_presets(spec))
        weights, name = max([sizes[0], *(s for s in sizes if s[0] <= SUITABLE_WEIGHTS * tokens)])
        if weights < own:
            told.append(
                f"the model is far too large for {tokens:,} tokens of text; "
                f"--config_path {name} suits them better"
            )
    return told


def _weights(sizes: dict[str, Any]) -> int:
    return 12 * sizes["layers_num"] * sizes["hidden_size"] ** 2


def _similar_presets(spec: RunSpec) -> list[str]:
    """The other sizes of the run's preset, or else BERT's, which suit any target."""
    family = re.sub("[a-z]*$", "", preset_of(spec.settings.given.get("config_path")) or "")
    sized = [name for name in presets() if re.fullmatch(re.escape(family) + SIZE_NAMES, name)]
    return sized or [name for name in presets() if name.startswith("bert/")]

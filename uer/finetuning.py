"""`uer.finetune`: the same loop as pre-training, with defaults for a labelled task."""

from dataclasses import dataclass
from typing import Any

from uer.catalogue import Sections, read_settings, require_known, sections
from uer.errors import UerError
from uer.inference.model import Model
from uer.model.architecture import EncoderChoice, Objective, TargetChoice, choose_encoder
from uer.nn.initialisation import InitOptions
from uer.preparation import Prepared, open_source
from uer.pretraining import pretrain_sections
from uer.registry import ENCODERS, TARGETS
from uer.resources import presets, read_config
from uer.settings import Settings, names_of, option

DEFAULTS = {
    "target": "cls",
    "epochs": 3,
    "optimizer": "adamw",
    "clipping": "global",
    "eval_epochs": 1,
    "final_model": "best",
    "bleu": True,
    "output_model_path": "out/finetuned.bin",
}
HELD_OUT_WITHOUT_DEV = 0.1
# The usual rate for BERT-base. Narrower models need more.
BASE_RATE, BASE_WIDTH = 3e-5, 768
SAME_AS = {"train_path": "corpus_path", "dev_path": "valid_corpus_path", "epochs_num": "epochs"}


@dataclass
class FinetuneOptions:
    """Fine-tuning"""

    train_path: list[str] = option([], "the training set: TSV, CSV, JSON Lines or Parquet")
    dev_path: list[str] = option(
        [], "the set that picks the best epoch; by default a tenth is held out"
    )
    epochs_num: float | None = option(None, "the same as --epochs")


def finetune_sections() -> Sections:
    return sections(FinetuneOptions) + pretrain_sections()


def _names_pretraining_target(settings: Settings) -> bool:
    layouts = [
        part.loader.layouts[0]
        for name in Settings(settings.config).take(TargetChoice).target
        for part in TARGETS[name]
    ]
    return "target" in settings.config and "documents" in layouts


def finetune(**typed: Any) -> Model | None:
    """Returns the model of the best epoch. Keywords are the flags of `uer finetune`."""
    settings = read_settings(typed)
    is_preset = settings.config in map(read_config, presets())
    settings.config.pop("stages", None)
    require_known(settings, finetune_sections())
    for layer in (settings.typed, settings.config):
        for name in SAME_AS.keys() & layer.keys():
            if SAME_AS[name] in layer:
                raise UerError(f"Give --{name} or --{SAME_AS[name]}, not both.")
            layer[SAME_AS[name]] = layer.pop(name)
    if is_preset or _names_pretraining_target(settings):
        # Only the architecture applies, and not a target or learning rate for pre-training.
        shaping = names_of([EncoderChoice, InitOptions, *(e.Options for e in ENCODERS.values())])
        settings.config = {
            name: value for name, value in settings.config.items() if name in shaping
        }
    given = settings.config | settings.typed
    if not given.keys() & {"corpus_path", "dataset_path"}:
        raise UerError("Name the training set with --train_path.")
    source = open_source(settings)
    if source is None and "config_path" not in given:
        raise UerError(
            "Give --pretrained_model_path or, to start from random weights, --config_path."
        )

    settings.fallbacks |= (source.inherited() if source else {}) | DEFAULTS
    width = choose_encoder(settings)[1].hidden_size
    settings.fallbacks["learning_rate"] = float(f"{BASE_RATE * (BASE_WIDTH / width) ** 1.5:.2g}")
    objective = Objective(settings)
    settings.fallbacks["best_metric"] = objective.targets[-1].trainer.best_metric(
        objective.options[-1]
    )
    if not given.keys() & {"valid_corpus_path", "valid_dataset_path"}:
        settings.fallbacks["valid_fraction"] = HELD_OUT_WITHOUT_DEV
    return Prepared(settings, source).execute()

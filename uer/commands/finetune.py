"""`uer finetune`: the same run as pre-training, with defaults for a labelled task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uer.commands import pretrain
from uer.commands.flags import Sections, checked, headed, read_settings
from uer.commands.run import run
from uer.errors import UerError
from uer.inference.model import Model
from uer.interop.configs import ConfigOptions
from uer.model.architecture import EncoderChoice, choose_encoder
from uer.model.objective import Objective, TargetChoice
from uer.nn.basics import INIT_STD
from uer.nn.initialisation import InitOptions, word_deviation
from uer.registry import ENCODERS, TARGETS
from uer.settings import Origin, Settings, names_of, option

DEFAULTS = {
    "target": "cls",
    "epochs": 3,
    "optimizer": "adamw",
    "clipping": "global",
    "eval_epochs": 1,
    "final_model": "best",
    "output_model_path": "out/finetuned.bin",
}
HELD_OUT_WITHOUT_DEV = 0.1
# The usual rate for BERT-base. Narrower models need more.
BASE_RATE, BASE_WIDTH = 3e-5, 768
SYNONYMS = {"train_path": "corpus_path", "dev_path": "valid_corpus_path", "epochs_num": "epochs"}


@dataclass
class FinetuneOptions:
    """Fine-tuning"""

    train_path: list[str] = option(
        [], "the training set: TSV, CSV, JSON Lines or Parquet", names="file"
    )
    dev_path: list[str] = option(
        [], "the set that picks the best epoch; by default a tenth is held out", names="file"
    )
    epochs_num: float | None = option(None, "the same as --epochs")


def sections() -> Sections:
    return headed(FinetuneOptions) + pretrain.sections()


def finetune(**typed: Any) -> Model | None:
    """Returns the model of the best epoch. Keywords are the flags of `uer finetune`."""
    settings = checked(read_settings(typed).without(Origin.CONFIG, ["stages"]), sections())
    for origin in (Origin.TYPED, Origin.CONFIG):
        settings = settings.with_layer(origin, _without_synonyms(settings[origin]))
    if _has_pretraining_config(settings):
        # Only its architecture applies, and not its target or learning rate.
        kept = names_of([EncoderChoice, InitOptions, *(e.Options for e in ENCODERS.values())])
        settings = settings.without(Origin.CONFIG, settings[Origin.CONFIG].keys() - kept)
    return run([settings.with_layer(Origin.COMMAND, DEFAULTS)], _task_defaults)


main = finetune


def _without_synonyms(values: Mapping[str, Any]) -> dict[str, Any]:
    for name, synonym in SYNONYMS.items():
        if name in values and synonym in values:
            raise UerError(f"Give --{name} or --{synonym}, not both.")
    return {SYNONYMS.get(name, name): value for name, value in values.items()}


def _has_pretraining_config(settings: Settings) -> bool:
    """Whether the config file says so, or else names a target that learns from documents."""
    config = settings[Origin.CONFIG]
    if "pretraining_config" in settings.given or "target" not in config:
        return settings.take(ConfigOptions).pretraining_config
    names = Settings(config).take(TargetChoice).target
    return any(part.loader.layouts[0] == "documents" for name in names for part in TARGETS[name])


def _task_defaults(settings: Settings) -> dict[str, Any]:
    known = settings.origins.keys()
    if not known & {"corpus_path", "dataset_path"}:
        raise UerError("Name the training set with --train_path.")
    if not (known & {"pretrained_model_path", "config_path"} or settings[Origin.RESUMED]):
        raise UerError(
            "Give --pretrained_model_path or, to start from random weights, --config_path."
        )
    objective, sizes = Objective(settings), choose_encoder(settings)[1]
    defaults = {
        k: v for target in objective.targets for k, v in target.trainer.finetuning_defaults.items()
    }
    defaults["learning_rate"] = float(f"{BASE_RATE * (BASE_WIDTH / sizes.hidden_size) ** 1.5:.2g}")
    if settings.take(InitOptions).init == "modern":
        # Its word vectors are larger, and would hardly move at the usual rate.
        larger = word_deviation(sizes.embedding_width) / INIT_STD
        defaults["embedding_rate_scale"] = max(round(larger), 1)
    # The last target picks the best epoch, by its options as those defaults leave them.
    last = objective.targets[-1]
    options: Any = settings.extended(Origin.COMMAND, defaults).take(last.options)
    defaults["best_metric"] = last.trainer.best_metric(options)
    if not known & {"valid_corpus_path", "valid_dataset_path"}:
        defaults["valid_fraction"] = HELD_OUT_WITHOUT_DEV
    return defaults

"""UER: pre-train language models, and add pre-training targets in one short file."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Importing torch takes a second, so each public name is imported when it is first used.
_PUBLIC = {
    "uer.preprocessing": ["preprocess"],
    "uer.pretraining": ["pretrain"],
    "uer.finetuning": ["finetune"],
    "uer.inference.model": ["load", "Model"],
    "uer.verbs": ["embed", "evaluate", "fill_mask", "generate", "predict"],
    "uer.exporting": ["export"],
    "uer.inspection": ["inspect"],
    "uer.vocabularies": ["vocab"],
    "uer.checking": ["check_target", "CheckFailed"],
    "uer.comparing": ["compare"],
    "uer.errors": ["UerError", "RunError", "Interrupted"],
    "uer.settings": ["option"],
    "uer.registry": [
        "register_encoder",
        "register_optimizer",
        "register_reader",
        "register_tokenizer",
    ],
    "uer.model.target": ["register_target", "register_combination", "Loss", "Trainer"],
    "uer.model.generation": ["DecoderLoss"],
    "uer.distributed.world": ["gather"],
    "uer.data.example": ["Example"],
    "uer.data.batch": ["Batch", "collate"],
    "uer.data.loader": ["DataLoader", "RecordDataLoader", "TextOptions"],
    "uer.data.pairs": ["PairDataLoader"],
    "uer.data.masking": ["Masker", "MaskingOptions"],
    "uer.corpus.readers": ["CorpusReader", "Line"],
    "uer.corpus.tables": ["Field"],
    "uer.nn.encoder": ["Encoder"],
    "uer.nn.options": ["EncoderOptions", "TransformerOptions"],
    "uer.nn.encoders.transformer": ["TransformerEncoder"],
    "uer.nn.decoders": ["DecoderOptions", "build_decoder"],
    "uer.nn.transformer": ["Memory"],
    "uer.nn.heads": ["MaskedTokenHead", "SequenceHead", "VocabularyHead"],
    "uer.nn.losses": ["Term", "cross_entropy"],
    "uer.optim.bert_adam": ["BertAdam"],
    "uer.optim.optimizers": ["OptimizerFactory"],
    "uer.text.base": ["SPECIAL_TOKENS"],
    "uer.text.vocabulary": ["VocabularyTokenizer"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'uer' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

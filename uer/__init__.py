"""UER: pre-train language models, and add pre-training targets in one short file."""

import ast
import importlib
import typing
from pathlib import Path

__version__ = "0.1.0"

# The public names. Importing torch takes a second, so these statements never run: type checkers
# read them, and `__getattr__` imports each name from its module when it is first used.
if typing.TYPE_CHECKING:
    from uer.commands.check_device import check_device
    from uer.commands.check_target import CheckFailed, check_target
    from uer.commands.compare import compare
    from uer.commands.embed import embed
    from uer.commands.evaluate import evaluate
    from uer.commands.export import export
    from uer.commands.fill_mask import fill_mask
    from uer.commands.finetune import finetune
    from uer.commands.generate import generate
    from uer.commands.inspect import inspect
    from uer.commands.predict import predict
    from uer.commands.preprocess import preprocess
    from uer.commands.pretrain import pretrain
    from uer.commands.vocab import vocab
    from uer.corpus.reader import CorpusReader, Line
    from uer.corpus.tables import Field
    from uer.data.batch import Batch, collate
    from uer.data.example import Example, fitted_lengths
    from uer.data.loader import DataLoader, RecordDataLoader, TextOptions
    from uer.data.masking import Masker, MaskingOptions
    from uer.data.pairs import PairDataLoader
    from uer.data.schema import Schema
    from uer.distributed.world import gather
    from uer.errors import Interrupted, RunError, UerError
    from uer.inference.model import Model, load
    from uer.kernels.dropout import dropout
    from uer.model.generation import DecoderLoss, GenerativeLoss
    from uer.model.predictor import Predictor
    from uer.model.target import (
        Loss,
        Outcomes,
        Terms,
        Trainer,
        register_combination,
        register_target,
    )
    from uer.nn.basics import Linear
    from uer.nn.cache import Cache
    from uer.nn.decoders import DecoderOptions, build_decoder
    from uer.nn.encoder import Encoder
    from uer.nn.encoders.transformer import TransformerEncoder
    from uer.nn.heads import MaskedTokenHead, SequenceHead, TagHead, VocabularyHead
    from uer.nn.losses import Term, cross_entropy
    from uer.nn.options import EncoderOptions, TransformerOptions
    from uer.nn.search import GenerationOptions
    from uer.nn.transformer import Memory
    from uer.optim.bert_adam import BertAdam
    from uer.optim.optimizers import OptimizerFactory
    from uer.registry import (
        register_encoder,
        register_optimizer,
        register_reader,
        register_tokenizer,
    )
    from uer.settings import option
    from uer.text.base import SPECIAL_TOKENS
    from uer.text.vocabulary import VocabularyTokenizer

_MODULE_OF = {
    alias.name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and str(node.module).startswith("uer.")
    for alias in node.names
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> typing.Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'uer' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

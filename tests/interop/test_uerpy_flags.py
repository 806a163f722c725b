import json
import shlex
import warnings

import pytest

import uer
from tests import support
from tests.support import SAMPLES, SPECIAL, shared, train, write
from uer.commands import pretrain
from uer.commands.parser import parse
from uer.interop.uerpy import flags
from uer.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = "--hidden_size 16 --layers_num 1 --total_steps 1 --batch_size 2 --device cpu --quiet"


def resolved(line):
    return support.resolved(**parse("pretrain", "", pretrain, shlex.split(line))).values


@pytest.fixture
def vocabulary():
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    return write("vocab.txt", "\n".join(SPECIAL + letters + [f"##{c}" for c in letters]))


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (
            "--data_processor bert --target mlm sp --embedding word pos seg --encoder transformer "
            "--mask fully_visible --scheduler constant_with_warmup --layernorm normal",
            {"target": ["bert"], "segments_num": 2, "scheduler": "constant"},
        ),
        ("--data_processor lm --embedding word pos", {"mask": "causal", "segments_num": 0}),
        ("--data_processor bert --target sp", {"target": ["nsp"]}),
        ("--data_processor cls_mlm", {"target": ["cls", "mlm"]}),
        (
            "--data_processor mt --target lm --decoder transformer --tgt_embedding word pos",
            {"target": ["s2s"], "mask": "fully_visible"},
        ),
        ("--encoder lstm --target lm --heads_num 12 --kernel_size 3", {"encoder": "lstm"}),
        ("--encoder gatedcnn --target lm --kernel_size 5 --subword_type none", {"kernel_size": 5}),
        ("--target cls --labels_num 3 --seed 3 --deep_init false", {"seed": 3}),
    ],
)
def test_command_lines_become_our_settings(line, wanted):
    values = resolved(line)
    assert {name: values[name] for name in wanted} == wanted


def test_t5s_norm_and_positions_are_translated():
    config = {"layernorm": "t5", "relative_position_embedding": True, "embedding": ["word"]}
    write("c.json", json.dumps(config | {"remove_attention_scale": True}))
    values = resolved("--config_path c.json --attention_head_size 8")
    names = "layernorm_kind", "position_embedding", "remove_attention_scale", "attention_head_size"
    assert [values[name] for name in names] == ["rms", "relative_buckets", True, 8]


def test_typed_flags_beat_their_config():
    config = {
        "data_processor": "t5",
        "embedding": ["word", "pos", "seg"],
        "target": ["mlm", "sp"],
        "encoder": "birnn",
        "relative_position_embedding": False,
    }
    write("c.json", json.dumps(config))
    values = resolved(
        "--config_path c.json --data_processor mlm --embedding word pos --encoder bert"
    )
    assert (values["target"], values["segments_num"]) == (["mlm"], 0)
    with pytest.raises(uer.UerError, match=r"t5 in the config file.*span_corruption"):
        resolved("--config_path c.json --encoder bert")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--encoder cnn", "--encoder gatedcnn"),
        ("--optimizer adafactor", "--sharding optimizer"),
        ("--subword_type char", "--tokenizer char"),
        ("--deep_init", "--init modern"),
        ("--has_residual_attention", "Nothing replaces it"),
        ("--data_processor bret", "Did you mean bert"),
        ("--data_procesor bert", "Did you mean --data_processor"),
        ("--hiden_size 8", "Did you mean --hidden_size"),
    ],
)
def test_what_we_lack_names_its_replacement(line, message):
    with pytest.raises(uer.UerError, match=message):
        resolved(line)


def test_help_shows_none_of_their_names(cli):
    status, printed, _ = cli("pretrain", "--help")
    assert (status, "--dataset_path" in printed) == (0, True)
    theirs = {*flags.NEEDLESS, *flags.ABSENT, *flags.THEIR_CHOICES} - {"seed"}
    assert [name for name in theirs if f"--{name} " in printed] == []


def test_a_name_that_a_plugin_has_is_left_to_it():
    theirs = Settings({"label_smoothing": 0.1, "dup_factor": 2})
    assert flags.translate(theirs, ["label_smoothing"])[0].given == {"label_smoothing": 0.1}


@pytest.mark.parametrize(
    ("layout", "preprocessing", "training", "notices"),
    [
        (
            "documents",
            "--target nsp --dup_factor 5 --seed 7 --instances_buffer_size 9",
            "--encoder bert --target nsp",
            ["--dup_factor", "--seed", "--instances_buffer_size", "--vocab_path"],
        ),
        (
            "parallel",
            "--data_processor mt --tgt_vocab_path vocab.txt --tgt_seq_length 8 --dynamic_masking",
            "--data_processor mt --target lm --decoder transformer --tokenizer bert "
            "--tgt_vocab_path vocab.txt --embedding word sinusoidalpos",
            ["--dynamic_masking", "--embedding", "--vocab_path", "--tokenizer", "--tgt_vocab_path"],
        ),
    ],
)
def test_their_two_commands_train_with_a_notice_for_each_needless_flag(
    cli, vocabulary, layout, preprocessing, training, notices
):
    common = "--vocab_path vocab.txt --dataset_path dataset.pt"
    with warnings.catch_warnings(record=True, action="always") as caught:
        words = f"{common} --seq_length 16 {preprocessing}".split()
        assert cli("preprocess", "--corpus_path", SAMPLES[layout], *words)[0] == 0
        words = f"{common} {SMALL} {training} --valid_fraction 0".split()
        assert cli("pretrain", *words)[0] == 0
    said = [str(each.message).split()[0] for each in caught if each.category is UserWarning]
    assert said == notices
    assert uer.load("out/model.bin").target == {"documents": "nsp", "parallel": "s2s"}[layout]


def test_a_vocabulary_that_contradicts_the_dataset(documents, vocabulary):
    with pytest.raises(uer.UerError, match=r"another vocabulary.*Leave out --vocab_path"):
        train(documents, vocab_path=vocabulary)


def test_sentence_order_is_never_taken_for_next_sentence_unsaid():
    with pytest.raises(uer.UerError, match="--target mlm sop"):
        uer.preprocess(["a b"], data_processor="albert")
    with pytest.warns(UserWarning, match="--target mlm sop"):
        resolved("--data_processor albert --target mlm sp")


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("2019/lstm_lm", {"encoder": "lstm", "emb_size": 16, "hidden_size": 24}),
        ("2019/gatedcnn", {"encoder": "gatedcnn"}),
        ("2019/bilstm_bilm", {"target": ["bilm"]}),
        ("2024/albert", {"target": ["bert"], "parameter_sharing": True}),
        ("2024/gpt2", {"target": ["lm"], "mask": "causal", "segments_num": 0}),
        ("2024/transformer_mt", {"target": ["s2s"], "decoder_layers_num": 2}),
    ],
)
def test_recorded_configs(model, wanted):
    folder = shared(f"uer-py/models/{model}")
    line = json.loads((folder / "expected.json").read_text())["flags"] if "2019" in model else ""
    values = resolved(f"--config_path {folder}/config.json --seq_length 24 {line}")
    assert {name: values[name] for name in wanted} == wanted

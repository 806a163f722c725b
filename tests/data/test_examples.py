import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uer
from tests.support import SPECIAL, epoch, numbered, source, unmasked, write
from uer.data.example import fitted_lengths
from uer.data.holdout import hold_out
from uer.data.mixture import Mixture
from uer.data.ranges import Ranges, permute
from uer.data.stream import Stream

CLS, SEP, MASK, FIRST = 2, 3, 4, 5
SHAPES = st.lists(st.lists(st.integers(1, 25), min_size=1, max_size=4), min_size=1, max_size=6)
JOINING = st.sampled_from([{}, {"full_sentences": True}, {"packing": True}])


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_a_keyed_shuffle_is_a_permutation(length, key):
    assert sorted(permute(np.arange(length), length, key)) == list(range(length))


def test_a_shuffle_reaches_across_the_whole_range():
    counts = np.bincount(permute(np.arange(5000), 10**10, key=1) // 10**9)
    assert len(counts) == 10
    assert 400 < counts.min() <= counts.max() < 600


@given(st.sets(st.integers(0, 60)))
def test_ranges_behave_as_a_sorted_list(members):
    ranges = Ranges.of(np.array(sorted(members), int))
    assert [ranges[index] for index in range(len(ranges))] == sorted(members)
    others = [n for block in ranges.complement(61).blocks() for n in block]
    assert others == sorted(set(range(61)) - members)


@given(SHAPES, st.integers(5, 20), JOINING)
def test_windows_hold_every_token_exactly_once(shape, length, joining):
    dataset = numbered(shape)
    rows = [unmasked(e) for e in epoch(dataset, "mlm", seq_length=length, **joining)]
    assert all(len(row) <= length and (row[0], row[-1]) == (CLS, SEP) for row in rows)
    assert sorted(t for row in rows for t in row if t >= FIRST) == dataset.tokens.tolist()
    if "packing" in joining:
        assert all(len(row) == length for row in rows[:-1])
        stream = [t for d in range(len(shape)) for t in (*dataset.ids(dataset.document(d)), SEP)]
        assert [t for row in rows for t in row[1:-1]] == stream[:-1]


@given(SHAPES, st.integers(5, 20), st.booleans())
def test_language_models_score_every_token_once_from_its_true_neighbour(shape, length, joined):
    dataset = numbered(shape)
    spans = (
        [dataset.document(d) for d in range(len(shape))]
        if joined
        else map(dataset.line, range(len(dataset.lines)))
    )
    pairs = sorted(p for span in spans for p in itertools.pairwise([CLS, *dataset.ids(span), SEP]))
    typed = {"seq_length": length, "full_sentences": joined}
    scored = [
        (e.tokens[at], label)
        for e in epoch(dataset, "lm", **typed)
        for label, at in zip(*e.terms["lm"], strict=True)
    ]
    assert sorted(scored) == pairs
    both = collections.defaultdict(list)
    for example in epoch(dataset, "bilm", **typed):
        for (label, backward), at in zip(*example.terms["bilm"], strict=True):
            both[backward].append(
                (label, example.tokens[at]) if backward else (example.tokens[at], label)
            )
    assert sorted(both[0]) == sorted(both[1]) == pairs


@given(SHAPES, st.integers(1, 12), st.integers(12, 30), st.booleans())
def test_length_filters_keep_exactly_the_texts_in_range(shape, shortest, longest, packing):
    dataset = numbered([*shape, [12]])
    spans = (
        [dataset.document(d) for d in range(len(shape) + 1)]
        if packing
        else map(dataset.line, range(len(dataset.lines)))
    )
    wanted = [t for span in spans if shortest <= len(span) <= longest for t in dataset.ids(span)]
    for lower in ({"min_length": shortest}, {"min_words": shortest}):
        rows = epoch(dataset, "mlm", seq_length=9, max_length=longest, packing=packing, **lower)
        assert sorted(t for row in rows for t in unmasked(row) if t >= FIRST) == wanted


@given(SHAPES, st.integers(6, 30), st.integers(0, 99))
def test_pairs_are_true_continuations_or_from_another_document(shape, length, key):
    dataset = numbered([[3, 4], *shape, [2]])
    for example in epoch(dataset, "nsp", key, seq_length=length):
        first, second = (
            example.origin[(example.segments == s) & (example.origin >= 0)] for s in (0, 1)
        )
        assert len(example.tokens) == len(first) + len(second) + 3 <= length
        assert example.tokens[[0, len(first) + 1, -1]].tolist() == [CLS, SEP, SEP]
        homes = [{dataset.record_of(dataset.line_at(t)) for t in half} for half in (first, second)]
        assert len(homes[0]) == len(homes[1]) == 1
        if example.terms["nsp"].labels[0]:
            assert homes[0] != homes[1]
        else:
            assert (homes[0], first[-1] + 1) == (homes[1], second[0])


def test_the_shape_of_a_pair_does_not_give_its_label_away():
    rng = np.random.default_rng(0)
    dataset = numbered([rng.integers(5, 30, rng.integers(1, 9)) for _ in range(600)])
    breaks, cues = set(dataset.line_offsets.tolist()), collections.defaultdict(list)
    for example in (e for key in range(4) for e in epoch(dataset, "nsp", key, seq_length=64)):
        second = example.origin[example.segments == 1][:-1]
        cue = (
            second[0] in breaks,
            second[-1] + 1 in breaks,
            len(second) / 30,
            len(example.tokens) / 64,
        )
        cues[example.terms["nsp"].labels[0]].append(cue)
    assert len(cues[0]) == pytest.approx(len(cues[1]), rel=0.08)
    assert np.mean(cues[0], 0) == pytest.approx(np.mean(cues[1], 0), abs=0.05)


def test_the_ends_of_two_halves_do_not_tell_their_order():
    rng = np.random.default_rng(0)
    dataset = numbered([rng.integers(5, 45, rng.integers(1, 12)) for _ in range(600)])
    loader, breaks = (
        source(dataset, "nsp", seq_length=64).builder,
        set(dataset.line_offsets.tolist()),
    )
    pairs = [loader.halves(index, rng) for index in range(len(loader))]
    assert all(0 < len(a) < len(a) + len(b) <= 61 and a.stop <= b.start for a, b in pairs)
    cues = (
        [(h.start in breaks, h.stop in breaks, len(h) / 61) for h in side]
        for side in zip(*pairs, strict=True)
    )
    first, second = (np.mean(each, 0) for each in cues)
    assert first == pytest.approx(second, abs=0.04)
    assert first[0] > 0.5


@given(st.integers(0, 40), st.integers(0, 40), st.integers(2, 40))
def test_the_longer_text_of_a_pair_is_cut_first(first, second, room):
    lengths = [first, second]
    while sum(lengths) > room:
        lengths[int(lengths[1] >= lengths[0])] -= 1
    assert fitted_lengths([first, second], room) == lengths


def test_masking_has_berts_proportions_and_spares_special_tokens():
    dataset, kinds = numbered([[100]] * 40), collections.Counter()
    for example in (e for key in range(10) for e in epoch(dataset, "mlm", key)):
        labels, at = example.terms["mlm"]
        assert len(set(at)) == 15
        assert labels.tolist() == dataset.tokens[example.origin[at]].tolist()
        assert (unmasked(example)[1:-1] == dataset.tokens[example.origin[1:-1]]).all()
        assert (example.tokens[at] >= MASK).all()
        kinds.update(
            np.where(
                example.tokens[at] == MASK,
                "mask",
                np.where(example.tokens[at] == labels, "same", "random"),
            )
        )
    assert [kinds[kind] / 6000 for kind in ("mask", "same", "random")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.02
    )
    capped = epoch(dataset, "mlm", mask_rate=0.5, max_predictions=7)
    assert {len(example.terms["mlm"].at) for example in capped} == {7}


@pytest.mark.parametrize("spans", [False, True])
@pytest.mark.parametrize("draw", ["piece", "word"])
def test_words_are_masked_whole(spans, draw):
    vocabulary = write("v.txt", "\n".join([*SPECIAL, "a", "##b"]))
    dataset = uer.preprocess([["abb a ab abbb " * 3] * 2] * 60, vocab_path=vocabulary)
    typed = {"whole_word_masking": True, "span_masking": spans, "mask_draw": draw}
    mixed = runs = tokens = 0
    for example in epoch(dataset, "bert", short_seq_prob=0, **typed):
        words, at = (unmasked(example) != 6).cumsum(), example.terms["mlm"].at
        assert np.flatnonzero(np.isin(words, words[at])).tolist() == at.tolist()
        assert 0 < len(at) <= round(0.15 * (len(words) - 3))
        mixed += sum(len(set(example.tokens[words == word] == MASK)) > 1 for word in set(words[at]))
        runs, tokens = runs + np.count_nonzero(np.diff(at, prepend=-2) > 1), tokens + len(at)
    assert bool(mixed) == (draw == "piece")
    assert (tokens / runs > 3.2) == spans


@pytest.mark.parametrize(
    "words", [["我们", "喜欢", "学习", "语言"], ["我", "们喜", "欢学", "习语言"]]
)
def test_chinese_words_need_no_further_flag(words):
    """The first list is jieba's, found in unspaced text. The second can only come from spaces."""
    text = ("" if words[0] == "我们" else " ").join(words * 4)
    dataset = uer.preprocess([text] * 30)
    numbers = np.repeat(np.arange(16), [len(word) for word in words * 4])
    for example in epoch(dataset, "mlm", whole_word_masking=True):
        at = example.terms["mlm"].at - 1
        assert np.flatnonzero(np.isin(numbers, numbers[at])).tolist() == at.tolist() != []


def first_tokens(examples):
    return [int(unmasked(example)[1]) for example in examples]


def test_each_epoch_is_a_new_shuffle_with_new_masks_and_any_part_can_be_sought():
    examples = source(numbered([[20]] * 50), "mlm")
    drawn = Stream([examples], [], seed=1).examples(range(100), 0)
    first, second = first_tokens(drawn[:50]), first_tokens(drawn[50:])
    assert first != second
    assert sorted(first) == sorted(second) == list(range(FIRST, 1005, 20))
    assert len({example.tokens.tobytes() for example in drawn}) == 100
    sought = Stream([examples], [], seed=1).examples(range(45, 55), 0)
    assert [e.tokens.tolist() for e in sought] == [e.tokens.tolist() for e in drawn[45:55]]
    assert first_tokens(Stream([examples], [], seed=2).examples(range(50), 0)) != first


def test_a_mixture_follows_its_weights_and_repeats_nothing_early():
    sources = [source(numbered([[n]] * 30, f"{n}.pt"), "mlm") for n in (3, 4)]
    for first in (0, 19_920):  # The second crosses the end of the mixture's period.
        drawn = Stream(sources, [3, 1], seed=0).examples(range(first, first + 120), 0)
        rare = [example for example in drawn if len(example.tokens) == 6]
        assert len(set(first_tokens(rare))) == len(rare) == 30
        assert all(sum(len(e.tokens) == 6 for e in drawn[at : at + 8]) == 2 for at in range(112))


@given(st.lists(st.integers(1, 400), min_size=1, max_size=5), st.integers(0, 10**5))
def test_any_turn_of_a_mixture_is_that_of_the_whole_period_sorted(weights, position):
    mixture = Mixture(weights)
    times = np.concatenate([(np.arange(quota) + 0.5) / quota for quota in mixture.quotas])
    order = np.arange(len(weights)).repeat(mixture.quotas)[times.argsort(kind="stable")]
    turns = np.tile(order, position // len(order) + 2)
    for at in (position, position + 1, position + 4095, position + 4096):
        assert mixture.turn(at) == (turns[at], np.count_nonzero(turns[:at] == turns[at]))


@pytest.mark.parametrize("weights", [[75_000_000, 297], [1, 1e-6], [1, 1e-9, 3]])
def test_a_tiny_share_of_a_mixture_is_the_share_asked_for(weights):
    mixture, far = Mixture(weights), 10**13 + 12345
    source, drawn = mixture.turn(far)
    assert drawn / far == pytest.approx(weights[source] / sum(weights), rel=1e-4)
    assert mixture.shares == pytest.approx([w / sum(weights) for w in weights], rel=0.005, abs=0)


def test_held_out_documents_never_reach_training():
    dataset = numbered([[9, 9, 9]] * 100)
    training, held = hold_out(dataset, 0.1)
    held_tokens = {t for e in epoch(held, "lm") for t in e.tokens if t >= FIRST}
    assert len(held_tokens) == 270
    for target, typed in (("nsp", {}), ("lm", {"packing": True})):
        seen = {
            t for key in range(4) for e in epoch(training, target, key, **typed) for t in e.tokens
        }
        assert not seen & held_tokens
    assert len(seen - {CLS, SEP}) == 2430
    assert hold_out(dataset, None)[1] is None


def test_a_corpus_without_blank_lines_holds_out_its_end():
    training, held = hold_out(numbered([[10] * 100]), 0.1)
    assert (training.token_count, held.token_count) == (900, 100)

"""AlephBERT's root tokenizer: a word becomes its root letters and the template around them.

A word starts as single letters and a blank template. A move either joins two neighbouring pieces,
or puts a piece into the template, which makes its neighbours adjacent. The move whose result comes
first in the vocabulary is made, until none is in it. So katab can become ktb and #a#a#.

uer vocab --plugin examples/hebrew_roots.py --tokenizer roots --corpus_path C --output_path V
python pretrain.py --plugin examples/hebrew_roots.py --tokenizer roots --corpus_path C
"""

import collections
import functools
import itertools

import uer

ORDINARY_FORMS = str.maketrans("ךםןףץ#", "כמנפצ＃")
BLANK = "#"
LONGEST_WORD, MOST_WORDS, LEARNING_ROUNDS = 24, 50_000, 20


class Word:
    """Pieces as tuples of letter positions, and the template."""

    def __init__(self, text):
        self.text = text
        self.pieces, self.template = [(at,) for at in range(len(text))], BLANK * len(text)

    def spell(self, piece):
        return "".join(self.text[at] for at in piece)

    def moves(self):
        """Each move's resulting string, the pieces that it uses, and whether it joins them."""
        for first, second in itertools.pairwise(self.pieces):
            yield self.spell(first + second), (first, second), True
        for piece in self.pieces[1:-1]:
            marks = enumerate(self.template)
            yield (
                "".join(self.text[at] if at in piece else mark for at, mark in marks),
                (piece,),
                False,
            )

    def reduce(self, ranks):
        while known := [move for move in self.moves() if move[0] in ranks]:
            result, used, joins = min(known, key=lambda move: ranks[move[0]])
            at = self.pieces.index(used[0])
            self.pieces[at : at + len(used)] = [sum(used, ())] if joins else []
            self.template = self.template if joins else result
        return self

    def tokens(self):
        """Each piece, followed by the template's slice if the piece has gaps."""
        done = 0
        for piece in self.pieces:
            yield from self.template[done : piece[0]]
            yield self.spell(piece)
            done = piece[-1] + 1
            if done - piece[0] > len(piece):
                yield self.template[piece[0] : done]


def parts(word):
    """Moves cost the cube of a word's length, so a freak of a word is cut first."""
    word = word.translate(ORDINARY_FORMS)
    return [word[at : at + LONGEST_WORD] for at in range(0, len(word), LONGEST_WORD)]


@uer.register_tokenizer("roots")
class RootTokenizer(uer.VocabularyTokenizer):
    def __init__(self, state):
        super().__init__(state)
        self.split = functools.lru_cache(MOST_WORDS)(self.split)

    def split(self, word):
        known = self.piece_ids
        tokens = (token for part in parts(word) for token in Word(part).reduce(known).tokens())
        # A slice that the vocabulary lacks keeps its letters, rather than become unknown.
        return [each for t in tokens for each in ([t] if t in known else t.replace(BLANK, ""))]

    @classmethod
    def learn(cls, lines, size):
        """As BPE does, but in rounds: the commonest moves join the vocabulary, then the slices."""
        counts = collections.Counter(
            p for line in lines for word in line.split() for p in parts(word)
        )
        words = {Word(text): count for text, count in counts.most_common(MOST_WORDS)}
        ranks = {token: rank for rank, token in enumerate(uer.SPECIAL_TOKENS.values())}

        def add_commonest(strings, limit):
            tally = collections.Counter()
            for word, count in words.items():
                tally.update(dict.fromkeys((s for s in strings(word) if s not in ranks), count))
            for string, _ in tally.most_common(min(limit, size - len(ranks))):
                ranks[string] = len(ranks)

        add_commonest(lambda word: word.text, size // 2)
        each_round = (size - len(ranks)) * 9 // 10 // LEARNING_ROUNDS
        for _ in range(LEARNING_ROUNDS):
            add_commonest(lambda word: [move[0] for move in word.reduce(ranks).moves()], each_round)
        add_commonest(lambda word: word.reduce(ranks).tokens(), size)
        return list(ranks)

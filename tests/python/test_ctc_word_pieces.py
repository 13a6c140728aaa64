"""Text and hotwords do not depend on how a model spells: in letters, pieces or bytes."""

import itertools
import re

import numpy as np
import pytest

import taut
from ctc_problems import log_softmax, paths_by_labels, total_of
from taut import ctc

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
BYTE_LEVEL = [chr(b if b in VISIBLE else 0x100 + HIDDEN.index(b)) for b in range(256)]


@pytest.mark.parametrize("tokens", [BYTES, BYTE_LEVEL])
def test_bytes_decode_as_pythons_utf8_does(tokens):
    vocabulary, random = ctc.Vocabulary([*tokens, "<blank>"]), np.random.default_rng(0)
    edges = [
        0x20,
        0x41,
        0x80,
        0x8F,
        0x90,
        0x9F,
        0xA0,
        0xAD,
        0xBF,
        0xC0,
        0xC2,
        0xE0,
        0xED,
        0xF0,
        0xF4,
    ]
    for choices in (edges, range(256)):
        for labels in random.choice(choices, (500, 8)).tolist():
            expected = b" ".join(bytes(labels).split()).decode(errors="replace")
            assert vocabulary.decode(labels) == expected
    text = "Ça va 東京 🙂"
    assert vocabulary.encode(text) == list(text.encode())
    assert vocabulary.decode(text.encode()) == text


@pytest.mark.parametrize(
    "spoken",
    [
        ["▁un", "▁caf", "<0xC3>", "<0xA9>"],
        ["Ġun", "Ġcaf", "Ã", "©"],
        ["un", "caf", "##é"],
        ["un", "caf@@", "é"],
        ["un</w>", "caf", "é</w>"],
    ],
)
def test_each_way_to_mark_words_is_read(spoken):
    vocabulary, labels = ctc.Vocabulary(["<blank>", *spoken]), list(range(1, len(spoken) + 1))
    assert vocabulary.decode(labels) == "un café"
    assert vocabulary.encode("un café") == labels


def test_a_letter_that_looks_like_the_byte_level_space_stays_a_letter():
    assert ctc.Vocabulary(["<pad>", "|", "Ġ", "é"]).decode([2, 3, 1, 2]) == "Ġé Ġ"


def test_a_spelling_is_found_where_the_longest_token_leads_nowhere():
    vocabulary = ctc.Vocabulary(["<blank>", "<0x61>", "ab", "a", "bc"])
    assert vocabulary.encode("abc") == [3, 4]


@pytest.mark.parametrize(
    ("tokens", "boosts"),
    [
        (["▁a", "▁A", "b", "▁ab", "▁", ","], {"Ab": 1.5, "a": 0.4, "a ab": 2, "b": -0.3}),
        (["▁", "é", "<0xC3>", "<0xA9>", "<0x89>", "▁t"], {"té": 2, "É": 1}),
        (["Ġ", "Ã©", "Ã", "©", "ī", "Ġt"], {"TÉ": 2, "é": 1}),
        (["|", "A", "B", "AB"], {"ab": 2, "b a": 1}),
        (["a", "##b", "ab", "##a"], {"ab": 2, "aba": 1}),
    ],
)
def test_every_spelling_of_a_whole_word_earns_its_boost(tokens, boosts):
    vocabulary = ctc.Vocabulary(["<blank>", *tokens])
    x = log_softmax(np.random.default_rng(0).normal(size=(4, len(tokens) + 1)))

    def bonus(labels):
        text = vocabulary.decode(labels).lower()
        found = {w: re.findall(rf"(?<![^ ,])(?={w.lower()}(?![^ ,]))", text) for w in boosts}
        return sum(boost * len(found[word]) for word, boost in boosts.items())

    expected = {key: total_of(own) + bonus(key) for key, own in paths_by_labels(x, 0).items()}
    paths = ctc.beam_search(x, None, 0, 2000, 2000, hotwords=boosts, vocabulary=vocabulary)
    assert {tuple(path.labels): path.score for path in paths} == pytest.approx(expected)


@pytest.mark.parametrize("word", ["o'neil", "O'Neil"])
@pytest.mark.parametrize(
    "tokens",
    [["o", "'", "neil", "##s"], ["o", "'", "neil", "s@@"], ["o</w>", "'</w>", "neil</w>", "s"]],
)
def test_punctuation_splits_a_hotword_as_it_splits_the_tokens(tokens, word):
    vocabulary = ctc.Vocabulary(["<blank>", *tokens])
    x = log_softmax(np.random.default_rng(0).normal(size=(3, 5)))
    expected = {key: total_of(own) for key, own in paths_by_labels(x, 0).items()}
    expected[1, 2, 3] += 2
    paths = ctc.beam_search(x, None, 0, 200, 200, hotwords={word: 2}, vocabulary=vocabulary)
    assert {tuple(path.labels): path.score for path in paths} == pytest.approx(expected)
    assert vocabulary.encode("o'neil") == [1, 2, 3]
    with pytest.raises(taut.InputError, match="cannot spell"):
        ctc.beam_search(x, hotwords=["oneil"], vocabulary=vocabulary)


def test_words_without_spaces_between_them_are_found():
    vocabulary = ctc.Vocabulary(["<blank>", "▁", "在", "東", "京", "経"])
    x = log_softmax(np.float32([[0, 0, 9, 0, 0, 0], [0, 0, 0, 9, 0, 0], [0, 0, 0, 0, 8, 9]]))
    (best,) = ctc.beam_search(x, hotwords=["東京"], vocabulary=vocabulary)
    assert vocabulary.decode(best.labels) == "在東京"


def test_text_needs_a_vocabulary_that_can_spell_it():
    x = np.log([[0.5, 0.5]])
    with pytest.raises(taut.InputError, match="vocabulary is needed"):
        ctc.beam_search(x, hotwords=["a"])
    with pytest.raises(taut.InputError, match='cannot spell "Ab"'):
        ctc.beam_search(x, hotwords=["Ab"], vocabulary=ctc.Vocabulary(["<blank>", "a"]))


def edits(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@pytest.mark.parametrize("seed", range(2))
def test_the_default_boost_mends_rare_words_and_harms_no_others(seed):
    """As a real model does, this one gives every token a little chance in every frame."""
    random = np.random.default_rng(seed)
    syllables = ["".join(pair) for pair in itertools.product("bdklmnst", "aeiou")]
    tokens = ["<blank>", *syllables, *(f"▁{syllable}" for syllable in syllables)]
    vocabulary = ctc.Vocabulary(tokens)
    words = sorted({"".join(random.choice(syllables, random.integers(1, 4))) for _ in range(120)})
    hotwords, common = words[::6], [word for word in words if word not in words[::6]]

    def spoken(sentence):
        frames = []
        for word in sentence:
            labels = vocabulary.encode(word)
            doubtful = random.integers(len(labels)) if word in hotwords else None
            for i, label in enumerate(labels):
                frame, pause = random.normal(0, 1, (2, len(tokens)))
                frame[label], pause[0] = 11, 11
                if i == doubtful:
                    other = 1 + (label - 1) // 40 * 40 + random.integers(40)
                    frame[other] = 11 + random.uniform(-1, 3)
                frames += [frame, pause]
        return log_softmax(np.array(frames))

    def draw(pool):
        sentences = [list(random.choice(pool, 8)) for _ in range(8)]
        return [(sentence, spoken(sentence)) for sentence in sentences]

    def error_rate(samples, hotwords):
        options = {"beam_width": 16, "hotwords": hotwords, "vocabulary": vocabulary}
        texts = [vocabulary.decode(ctc.beam_search(x, **options)[0].labels) for _, x in samples]
        return np.mean([edits(t.split(), s) / 8 for t, (s, _) in zip(texts, samples, strict=True)])

    mixed, plain = draw(common + 3 * hotwords), draw(common)
    assert error_rate(mixed, hotwords) < error_rate(mixed, []) / 3
    assert error_rate(plain, hotwords) == error_rate(plain, [])
    assert error_rate(plain, dict.fromkeys(hotwords, 10)) > 0.3

"""Reading ARPA files and lexicons."""

import gzip
import math
import pickle
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import taut
from ngram_models import arpa_text, log_probability, random_model
from taut import ctc

CLEAN = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-2\t<unk>
-0.75\ta\t-0.25
-1.5\tcafé\t-0.125

\\2-grams:
-0.5\t<s> a\t-1
-0.25\ta café
-0.125\tcafé </s>

\\3-grams:
-0.0625\t<s> a café

\\end\\
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def read(content: str | bytes) -> ctc.LanguageModel:
    Path("lm.arpa").write_bytes(content.encode() if isinstance(content, str) else content)
    return ctc.LanguageModel("lm.arpa")


def log10_of(model: ctc.LanguageModel, sentence: str) -> float:
    return round(model.log_probability(sentence) / math.log(10), 4)


@pytest.mark.parametrize("order", [1, 2, 3, 5, 8])
def test_sentences_have_the_probabilities_that_back_off_defines(order: int) -> None:
    words = ["a", "b", "B", "é", "<unk>", "<s>", "</s>"]
    ngrams = random_model(order, words, order, density=0.35)
    model = read(arpa_text(ngrams))
    assert model.counts == [sum(len(x) == n + 1 for x in ngrams) for n in range(order)]
    rng = np.random.default_rng(0)
    sentences = [list(rng.choice([*words, "new"], rng.integers(12))) for _ in range(100)]
    # Chance alone would seldom reach the longest n-grams.
    for sentence in sentences + [[*x, "a", "b"] for x in list(ngrams)[-100:]]:
        expected = log_probability(ngrams, sentence)
        assert model.log_probability(" ".join(sentence)) == pytest.approx(expected, abs=1e-4)


def test_a_file_that_is_larger_than_the_buffer() -> None:
    words = [f"{n:0>500}" for n in range(80)] + ["<s>", "</s>"]
    ngrams = random_model(0, words, 2, density=0.9)
    model = read(arpa_text(ngrams).replace("\n", "\r\n"))
    assert Path("lm.arpa").stat().st_size > 5 << 20
    for first in words:
        sentence = [first, *words[:: len(words) // 3]]
        expected = log_probability(ngrams, sentence)
        assert model.log_probability(" ".join(sentence)) == pytest.approx(expected, abs=1e-4)


VARIANTS: dict[str, Callable[[str], str]] = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "spaces": lambda text: text.replace("\t", "  ").replace("=", " = "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded": lambda text: text.replace("\n", " \n\t"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
    "no last newline": str.rstrip,
    "remarks": lambda text: f"# ngram 1=7\nMade from \\data\\ today\n{text}Done\n",
    "exponents": lambda text: text.replace("-0.25", "-2.5E-01").replace("-99", "-inf"),
    "capital markers": lambda text: text.replace("<unk>", "<UNK>").replace("s>", "S>"),
    "empty order": lambda text: text.replace("3=1", "3=1\nngram 4=0").replace(
        "\\end", "\\4-grams:\n\\end"
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_way_to_save_a_model_gives_the_values_worked_out_on_paper(variant: str) -> None:
    model = read(VARIANTS[variant](CLEAN))
    assert log10_of(model, "a café") == -0.5 - 0.0625 - 0.125
    assert log10_of(model, "a a") == -0.5 + (-1 - 0.25 - 0.75) + (-0.25 - 1)
    assert log10_of(model, "tea") == (-0.5 - 2) - 1


def test_markers_may_be_missing() -> None:
    bare = "\\data\\\nngram 1=2\n\\1-grams:\n-1 a\n-3 b\n\\end\\\n"
    assert log10_of(read(bare), "a tea") == -1 - 3
    assert log10_of(read(CLEAN.replace("-2\t<unk>", "-99\t<unk>")), "tea") == (-0.5 - 1.5) - 1


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("\\data\\", "data", "it is not an ARPA file"),
        ("ngram 2=3", "ngram 3=3", 'line 3: "ngram 2=COUNT" must come here'),
        ("2=3", "2=-3", 'line 3: "ngram 2=COUNT" must come here'),
        ("2=3", "2=4000000000", "line 3: there are more n-grams than the limit"),
        ("2=3", "2=3000000000", "line 18: the section ends after 3 of the 3000000000 2-grams"),
        ("2=3", "2=2", "line 16: there are more 2-grams than the 2"),
        ("1=5", "1=0", "line 6: the header must count at least one word"),
        ("\\2-grams", "\\4-grams", r'line 13: "\2-grams:" must come here'),
        ("-0.75", "-0,75", 'line 10: a logarithm such as -1.25 must come here, not "-0,75"'),
        ("-0.75", "nan", "line 10: a logarithm"),
        ("-0.75", "0.75", "line 10: the log-probability 0.75 is above 0"),
        ("\ta café\n", "\ta\n", "line 15: a 2-gram needs"),
        ("\ta café\n", "\ta tea\n", 'line 15: the word "tea" is not among the 1-grams'),
        ("\ta café\n", "\t<s> a\n", "line 15: this n-gram is also in line 14"),
        ("\t<unk>", "\ta", 'line 10: the word "a" is listed twice'),
        ("<s> a café", "a a café", "line 19: the first 2 words of this n-gram are not among"),
        ("\\end\\\n", "", r'line 20: the file ends before "\end\"'),
        ("-0.0625\t<s> a café\n\n\\end\\\n", "", "line 18: the file ends after 0 of the 1 3-grams"),
        ("café", "\u2581café", "it is a model of word pieces"),
    ],
)
def test_a_bad_model_is_refused_with_its_file_and_line(old: str, new: str, complaint: str) -> None:
    with pytest.raises(taut.InputError) as caught:
        read(CLEAN.replace(old, new))
    assert f'cannot read the language model "lm.arpa"\n  {complaint}' in str(caught.value)


@pytest.mark.parametrize("reader", [ctc.LanguageModel, ctc.Lexicon])
def test_other_kinds_of_file_are_named(reader: Callable[[str], object]) -> None:
    latin = "\\data\\\nngram 1=1\n\\1-grams:\n-1 é" if reader is ctc.LanguageModel else "\n\n\né"
    for content, cause in [
        (gzip.compress(CLEAN.encode()), "compressed with gzip"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0", "KenLM's binary format"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (bytes(range(256)), "not UTF-8 text"),
        (latin.encode("latin-1"), "line 4: .* is not UTF-8"),
        (b"\n" + b"a" * (2**20 + 1), "line 2: it is longer than the limit"),
        (b"", "not an ARPA file|at least one word"),
    ]:
        Path("file").write_bytes(content)
        with pytest.raises(taut.InputError, match=f'"file"\n.*({cause})'):
            reader("file")


@pytest.mark.parametrize(
    "content",
    ["a\ncafé\n", "\ufeffa\r\n\r\n  café ", "a\ta |\ncafé\tc a f é |\n", "a 17\rcafé 3\r"],
)
def test_a_lexicon_is_the_first_word_of_each_line(content: str) -> None:
    Path("words.txt").write_bytes(content.encode())
    assert ctc.Lexicon("words.txt").words == ["a", "café"]


def test_what_is_no_lexicon_is_refused() -> None:
    read(CLEAN)
    with pytest.raises(taut.InputError, match="line 1: this is an ARPA file"):
        ctc.Lexicon("lm.arpa")
    with pytest.raises(taut.InputError, match='must be one word, but one is "New York"'):
        ctc.Lexicon(["New York"])


def test_both_can_be_sent_to_another_process() -> None:
    model, lexicon = pickle.loads(pickle.dumps((read(CLEAN), ctc.Lexicon(["a"]))))
    assert (model.counts, lexicon.words) == ([5, 3, 1], ["a"])

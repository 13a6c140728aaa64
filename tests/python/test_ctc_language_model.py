"""Beam search with a language model and a lexicon, at once and chunk by chunk."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import taut
from command import error_of, run, run_json
from ctc_problems import log_softmax, paths_by_labels, total_of
from ngram_models import Model, arpa_text, log_probability, random_model
from taut import ctc

Scores = NDArray[np.float64]

WORDS = ["a", "b", "ab", "ba", "abb", "é", "aé", "<s>", "</s>", "<unk>"]
WEIGHTS = {"language_weight": 0.7, "word_bonus": 2.5, "unknown_penalty": 0.4}
VOCABULARIES = {
    "letters": ["<pad>", "|", "A", "B"],
    "SentencePiece": ["<blank>", "\u2581a", "\u2581b", "b"],
    "bytes": ["<blank>", "\u2581a", "<0xC3>", "<0xA9>"],
    "byte-level": ["<blank>", "\u0120a", "b\u0120a\u0120", "b"],
    "WordPiece": ["[PAD]", "a", "##b", "##a"],
    "end marks": ["<blank>", "a", "b</w>", "a</w>"],
}
LETTERS = ["<pad>", "|", "A", "C", "R", "T", ",", "'"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def load(ngrams: Model) -> ctc.LanguageModel:
    Path("lm.arpa").write_text(arpa_text(ngrams))
    return ctc.LanguageModel("lm.arpa")


def model_of(log10_probabilities: dict[str, float]) -> ctc.LanguageModel:
    values = {"<s>": -99, "</s>": -1, "<unk>": -5} | log10_probabilities
    return load({tuple(ngram.split()): (value, 0) for ngram, value in values.items()})


def random_scores(seed: int, frames: int, classes: int = 4) -> Scores:
    return log_softmax(2 * np.random.default_rng(seed).standard_normal((frames, classes)))


def spoken(tokens: list[str], *frames: str) -> Scores:
    """A frame names one token, or two with a slash, of which the first is a little likelier."""
    x = np.zeros((len(frames), len(tokens)))
    for row, names in zip(x, frames, strict=True):
        for rank, name in enumerate(names.split("/")):
            row[tokens.index(name)] = 40 - rank
    return log_softmax(x)


def transcribe(tokens: list[str], frames: str, **options: Any) -> str:
    vocabulary = ctc.Vocabulary(tokens)
    (best,) = ctc.beam_search(spoken(tokens, *frames.split()), vocabulary=vocabulary, **options)
    return vocabulary.decode(best.labels)


def score_of_words(words: list[str], ngrams: Model | None, lexicon: list[str] | None) -> float:
    if lexicon is not None and not set(words) <= set(lexicon):
        return -math.inf
    if ngrams is None:
        return 0
    unknown = [word for word in words if (word,) not in ngrams and lexicon is None]
    return (
        WEIGHTS["language_weight"] * log_probability(ngrams, words)
        + WEIGHTS["word_bonus"] * len(words)
        - WEIGHTS["unknown_penalty"] * sum(map(len, unknown))
    )


@pytest.mark.parametrize("kind", VOCABULARIES)
@pytest.mark.parametrize("knowledge", ["model", "lexicon", "both"])
def test_an_unpruned_search_ranks_every_text_as_brute_force_does(kind: str, knowledge: str) -> None:
    seed = list(VOCABULARIES).index(kind)
    vocabulary, x = ctc.Vocabulary(VOCABULARIES[kind]), random_scores(seed, 6)
    ngrams = None if knowledge == "lexicon" else random_model(seed, WORDS, 3)
    lexicon = None if knowledge == "model" else ["a", "ab", "aab", "aé"]
    options: dict[str, Any] = {"language_model": load(ngrams), **WEIGHTS} if ngrams else {}
    options["lexicon"] = lexicon and ctc.Lexicon(lexicon)
    paths = ctc.beam_search(
        x, None, 0, 1000, 1000, vocabulary=vocabulary, beam_margin=math.inf, **options
    )

    totals = {labels: total_of(each) for labels, each in paths_by_labels(x, 0).items()}
    scores = {
        labels: total + score_of_words(vocabulary.decode(labels).lower().split(), ngrams, lexicon)
        for labels, total in totals.items()
    }
    possible = {labels: score for labels, score in scores.items() if score > -math.inf}
    assert len(possible) > 5
    assert {tuple(path.labels): path.score for path in paths} == pytest.approx(possible, abs=1e-4)
    assert [path.score for path in paths] == sorted((path.score for path in paths), reverse=True)
    assert [path.log_probability for path in paths] == pytest.approx(
        [totals[tuple(path.labels)] for path in paths]
    )


def plain_search(x: Scores, width: int, score_of: Callable[[tuple[int, ...]], float]) -> Any:
    """Scores every extension of every prefix."""
    beam = {(): (0.0, -math.inf)}
    for y in x:
        after: dict[Any, Any] = {}
        for prefix, (in_blank, in_label) in beam.items():
            total = np.logaddexp(in_blank, in_label)
            steps = [(prefix, (total + y[0], in_label + y[prefix[-1]] if prefix else -math.inf))]
            for label in range(1, len(y)):
                before = in_blank if prefix[-1:] == (label,) else total
                steps.append(((*prefix, label), (-math.inf, before + y[label])))
            for key, values in steps:
                after[key] = np.logaddexp(after.get(key, -math.inf), values)
        ranked = sorted(after, key=lambda key: -np.logaddexp(*after[key]) - score_of(key))
        beam = {key: after[key] for key in ranked[:width]}
    return {key: np.logaddexp(*values) for key, values in beam.items()}


@pytest.mark.parametrize("kind", ["letters", "SentencePiece", "byte-level", "end marks"])
@pytest.mark.parametrize("width", [1, 2, 6])
def test_a_narrow_beam_keeps_what_the_plain_algorithm_keeps(kind: str, width: int) -> None:
    tokens, ngrams = VOCABULARIES[kind], random_model(width, WORDS, 2)
    vocabulary, x = ctc.Vocabulary(tokens), random_scores(width, 25)
    weight, _, penalty = WEIGHTS.values()
    spaces = str.maketrans("|\u2581\u0120", "   ")

    def score_of(labels: tuple[int, ...]) -> float:
        text = "".join(tokens[label] for label in labels).replace("</w>", " ").translate(spaces)
        *complete, begun = text.lower().split(" ")
        words = [word for word in complete if word]
        # With an end that is certain, the score is that of the words alone.
        endless = {
            k: (0, 0) if k == ("</s>",) else v for k, v in ngrams.items() if k[1:] != ("</s>",)
        }
        last = (["<s>"] + [word if (word,) in ngrams else "<unk>" for word in words])[-1]
        score = score_of_words(words, endless, None) - weight * math.log(10) * ngrams[last,][1]
        hopes = [weight * math.log(10) * ngrams["<unk>",][0] - penalty * len(begun)]
        hopes += [weight * math.log(10) * ngrams[w,][0] for w in WORDS if w.startswith(begun)]
        return score + (max(hopes) if begun else 0)

    options: dict[str, Any] = {"vocabulary": vocabulary, "language_model": load(ngrams), **WEIGHTS}
    paths = ctc.beam_search(x, None, 0, width, width, beam_margin=math.inf, **options)
    found = {tuple(path.labels): path.log_probability for path in paths}
    assert found == pytest.approx(plain_search(x, width, score_of))


@pytest.mark.parametrize("kind", ["letters", "bytes"])
@pytest.mark.parametrize("knowledge", ["none", "model", "all"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_chunks_give_exactly_the_result_of_the_whole(kind: str, knowledge: str, dtype: Any) -> None:
    options: dict[str, Any] = {"beam_width": 8, "top_paths": 3, "from_logits": True}
    options["vocabulary"] = ctc.Vocabulary(VOCABULARIES[kind])
    if knowledge != "none":
        options["language_model"] = load(random_model(0, WORDS, 3))
    if knowledge == "all":
        options |= {
            "lexicon": ctc.Lexicon(["a", "ab", "aé"]),
            "hotwords": ["aéé" if kind == "bytes" else "aa"],
        }
    search, rng = ctc.StreamingSearch(**options), np.random.default_rng(0)
    for cuts in ([], range(200), [0, *sorted(rng.integers(200, size=9)), 200]):
        x = (3 * rng.standard_normal((200, 4))).astype(dtype)
        for chunk in np.split(x, list(cuts)):
            search.feed(chunk)
        assert search.finish() == ctc.beam_search(x, **options)


def test_a_stream_revises_its_text_and_survives_bad_chunks() -> None:
    vocabulary = ctc.Vocabulary(LETTERS)
    model = model_of({"car": -2, "cat": -2, "art": -4, "cat art": -0.1})
    search = ctc.StreamingSearch(vocabulary=vocabulary, language_model=model)
    assert vocabulary.decode(search.feed(spoken(LETTERS, "C", "A", "R/T"))) == "CAR"
    with pytest.raises(
        taut.InputError, match="has 3 classes in f64, but the recording began with 8"
    ):
        search.feed(np.zeros((1, 3)))
    with pytest.raises(taut.InputError, match=r"\[time, classes\]"):
        search.feed(np.zeros((1, 1, 8)))
    assert vocabulary.decode(search.feed(spoken(LETTERS, *"|ART|"))) == "CAT ART"
    with pytest.raises(taut.InputError, match="no path is possible at frame 8"):
        search.feed(np.full((1, 8), np.nan))
    assert [path.labels for path in search.finish()] == [[]]


def test_the_models_case_matters_only_if_the_vocabulary_has_both() -> None:
    model = model_of({"Car": -0.5, "car": -5, "CAR": -5, "cat": -2.5})
    assert transcribe([*LETTERS, "<unk>"], "C A T/R", language_model=model) == "CAR"
    both = ["<pad>", "|", "C", "c", "a", "r", "t"]
    assert transcribe(both, "c a r/t", language_model=model) == "cat"
    assert transcribe(both, "c/C a r", language_model=model) == "Car"
    assert transcribe(both, "C/c a t", language_model=model) == "Cat"


def test_punctuation_ends_a_word_but_an_apostrophe_does_not() -> None:
    model = model_of({"cat": -1, "a": -1, "car't": -1})
    assert transcribe(LETTERS, "C A R/T ,/<pad> | A", language_model=model) == "CAT, A"
    assert transcribe(LETTERS, "C A T/R ' T", language_model=model) == "CAR'T"


def test_chinese_characters_are_words_without_spaces() -> None:
    model = model_of({"你": -2, "好": -2, "号": -2, "你 好": -0.5})
    for tokens in (["<pad>", "你", "好", "号"], ["<pad>", "你", "好", "号", "|"]):
        assert transcribe(tokens, "你 号/好") == "你号"
        assert transcribe(tokens, "你 号/好", language_model=model) == "你好"


@pytest.mark.parametrize("hotword", ["car", (3, 2, 4)])
def test_a_hotword_passes_the_lexicon_and_is_not_unknown(hotword: Any) -> None:
    options: dict[str, Any] = {"language_model": model_of({"cat": -4}), "unknown_penalty": 5}
    for knowledge in (options, {"lexicon": ctc.Lexicon(["cat"])}):
        assert transcribe(LETTERS, "C A R/T", **knowledge) == "CAT"
        assert transcribe(LETTERS, "C A T/R", hotwords=[hotword], **knowledge) == "CAR"


def test_a_recording_that_stops_within_a_word_keeps_its_text() -> None:
    assert transcribe(LETTERS, "A | C A", lexicon=ctc.Lexicon(["a", "cat"])) == "A CA"


def test_a_batch_shares_one_model_among_its_threads() -> None:
    options: dict[str, Any] = {"vocabulary": ctc.Vocabulary(VOCABULARIES["letters"])}
    options["language_model"] = load(random_model(0, WORDS, 3))
    samples, lengths = [random_scores(seed, 60) for seed in range(4)], [60, 0, 17, 41]
    plan = ctc.plan_inference(
        4, 60, 4, dtype=np.float64, threads=2, constraints={"parallel.batch": 2}
    )
    assert ctc.beam_search(np.stack(samples, 1), lengths, plan=plan, **options) == [
        ctc.beam_search(x[:length], **options) for x, length in zip(samples, lengths, strict=True)
    ]


def test_options_that_make_no_sense_are_refused() -> None:
    model = model_of({"cat": -1})
    with pytest.raises(taut.InputError, match="a vocabulary is needed"):
        ctc.beam_search(spoken(LETTERS, "A"), language_model=model)
    with pytest.raises(TypeError, match="LanguageModel"):
        transcribe(LETTERS, "A", language_model="lm.arpa")
    for options, complaint in [
        ({"word_bonus": 1}, "need a language model"),
        ({"language_model": model, "language_weight": -1}, "language_weight must be from 0"),
        ({"language_model": model, "word_bonus": math.inf}, "word_bonus must be from"),
        ({"language_model": model, "unknown_penalty": -10}, "unknown_penalty must be from 0"),
        ({"language_model": model_of({"кот": -1})}, "can spell no word of the language model"),
        ({"lexicon": ctc.Lexicon(["кот"])}, "can spell no word of the lexicon"),
    ]:
        with pytest.raises(taut.InputError, match=complaint):
            transcribe(LETTERS, "A", **options)


def test_the_command() -> None:
    x = spoken(LETTERS, "A", "|", "C", "A", "R/T")
    np.save("x.npy", x)
    Path("vocab.json").write_text(json.dumps(LETTERS))
    Path("words.txt").write_text("a\ncat\n")
    model = model_of({"a": -1, "cat": -2})
    decode = "decode x.npy --vocab vocab.json"
    assert run(decode).stdout == "A CAR\n"
    assert run(f"{decode} --language-model lm.arpa").stdout == "A CAT\n"
    assert run(f"{decode} --lexicon words.txt").stdout == "A CAT\n"

    flags = "--language-weight 0.1 --word-bonus -2 --unknown-penalty 0.05"
    ((path,),) = run_json(f"{decode} --language-model lm.arpa {flags}")["samples"]
    assert path["text"] == "A CAR"
    added = 0.1 * model.log_probability("a car") - 2 * 2 - 0.05 * 3
    assert path["score"] - path["log_probability"] == pytest.approx(added)

    assert "--vocab" in error_of("decode x.npy --language-model lm.arpa", status=2)
    assert "--greedy" in error_of(f"{decode} --lexicon words.txt --greedy", status=2)
    assert "--language-model" in error_of(f"{decode} --word-bonus 1", status=2)
    assert '"words.txt"\n  it is not an ARPA' in error_of(f"{decode} --language-model words.txt")
    assert 'cannot open "none.txt"' in error_of(f"{decode} --lexicon none.txt")


@pytest.mark.parametrize("errors", [0, 2, 8, 30])
def test_alignment_is_exact_however_far_the_labels_are_from_the_best_classes(errors: int) -> None:
    rng = np.random.default_rng(errors)
    x = log_softmax(8 * rng.standard_normal((150, 5)))
    labels = ctc.greedy(x).labels
    for at in rng.integers(len(labels) - errors, size=errors):
        del labels[at]
    classes = np.array([0, *(c for label in labels for c in (label, 0))])
    may_skip = classes != np.roll(classes, 2)
    row = np.array([0, *[-np.inf] * (len(classes) - 1)])
    for y in x:
        before = np.append([-np.inf, -np.inf], row)
        row = np.max([row, before[1:-1], np.where(may_skip, before[:-2], -np.inf)], 0) + y[classes]

    path = ctc.align(x, labels, len(x), len(labels))
    by_frame = np.zeros(len(x), int)
    for label, first, end in zip(labels, path.times, path.ends, strict=True):
        by_frame[first:end] = label
    assert path.log_probability == pytest.approx(row[-2:].max())
    assert x[np.arange(len(x)), by_frame].sum() == pytest.approx(row[-2:].max())

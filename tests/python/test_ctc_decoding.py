"""Beam search, greedy decoding, alignment and `taut decode`."""

import json
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import taut
from command import error_of, run, run_json
from ctc_problems import log_softmax, paths_by_labels, problem, repeated, spans_of, total_of
from taut import ctc

TOKENS = ["<pad>", "|", "A", "C", "R", "T"]


def found(paths):
    return [(path.labels, pytest.approx(path.log_probability, abs=1e-6)) for path in paths]


def spoken(*frames):
    """Each frame is a token, or two that are about as likely, the first a little more."""
    x = np.zeros((len(frames), len(TOKENS)), np.float32)
    for row, tokens in zip(x, frames, strict=True):
        for rank, token in enumerate(tokens):
            row["_ ACRT".index(token)] = 20 - rank
    return log_softmax(x)


def test_values_worked_out_on_paper():
    x = repeated([0.6, 0.4], 2)
    assert found(ctc.beam_search(x, beam_width=1)) == [([], -1.021651)]
    both = ctc.beam_search(x, beam_width=2, top_paths=2)
    assert found(both) == [([1], -0.446287), ([], -1.021651)]
    tied = ctc.beam_search(repeated([0.5, 0.5], 3), beam_width=3, top_paths=3)
    assert found(tied) == [([1], -0.287682), ([], -2.079442), ([1, 1], -2.079442)]


@pytest.mark.parametrize("seed", range(8))
def test_an_unpruned_search_finds_every_sequence_with_its_probability_and_times(seed):
    blank = seed % 4
    logits, _, frames, _ = problem(seed, 5, 3, 4, 0, blank)
    samples = ctc.beam_search(logits, frames, blank, 400, 400, from_logits=True)
    for n, paths in enumerate(samples):
        expected = paths_by_labels(log_softmax(logits[: frames[n], n]), blank)
        ranked = sorted(expected, key=lambda labels: -total_of(expected[labels]))
        assert [tuple(path.labels) for path in paths] == ranked
        for path in paths:
            own = expected[tuple(path.labels)]
            assert path.log_probability == pytest.approx(total_of(own), abs=1e-10)
            assert (path.times, path.ends) == spans_of(max(own, key=own.get), blank)


def plain_search(x, width):
    beam = {(): (0.0, -np.inf)}
    for y in x:
        after = defaultdict(lambda: np.full(2, -np.inf))
        for prefix, (in_blank, in_label) in beam.items():
            either = np.logaddexp(in_blank, in_label)
            stays = either + y[0], in_label + y[prefix[-1]] if prefix else -np.inf
            after[prefix] = np.logaddexp(after[prefix], stays)
            for c in range(1, len(y)):
                grown = -np.inf, y[c] + (in_blank if prefix[-1:] == (c,) else either)
                after[*prefix, c] = np.logaddexp(after[*prefix, c], grown)
        beam = dict(sorted(after.items(), key=lambda item: -np.logaddexp(*item[1]))[:width])
    return [(list(prefix), np.logaddexp(*ends)) for prefix, ends in beam.items()]


@pytest.mark.parametrize(("classes", "width"), [(3, 1), (3, 4), (4, 7), (30, 3), (12, 20)])
def test_a_narrow_beam_keeps_what_the_plain_algorithm_keeps(classes, width):
    x = log_softmax(problem(width, 40, 3, classes, 0)[0])
    for threads in (1, 3):
        options = {"dtype": x.dtype, "threads": 3, "constraints": {"parallel.batch": threads}}
        plan = ctc.plan_inference(3, 40, classes, width, **options)
        for n, paths in enumerate(ctc.beam_search(x, None, 0, width, width, plan=plan)):
            assert found(paths) == plain_search(x[:, n], width)


@pytest.mark.parametrize(
    "pruning", [{"max_labels": 1}, {"label_margin": 0.5}, {"beam_margin": 0.5}]
)
def test_pruning_drops_the_runner_up(pruning):
    x, vocabulary = spoken("C", "A", "RT"), ctc.Vocabulary(TOKENS)

    def texts(**options):
        return [vocabulary.decode(p.labels) for p in ctc.beam_search(x, top_paths=2, **options)]

    assert texts() == ["CAR", "CAT"]
    assert texts(**pruning)[0] == "CAR"
    assert "CAT" not in texts(**pruning)


@pytest.mark.parametrize("seed", range(4))
def test_each_occurrence_of_a_hotword_adds_its_boost(seed):
    x = log_softmax(problem(seed, 7, 1, 3, 0)[0][:, 0])
    boosts = {(1, 2): 1.5, (2, 1, 2): 0.7, (2,): -0.2}
    paths = ctc.beam_search(x, beam_width=300, top_paths=300, hotwords=boosts)
    expected = paths_by_labels(x, 0)
    assert len(paths) == len(expected)
    assert [path.score for path in paths] == sorted((path.score for path in paths), reverse=True)
    for path in paths:
        labels = tuple(path.labels)
        bonus = sum(b for w, b in boosts.items() for i in range(7) if labels[i : i + len(w)] == w)
        assert path.log_probability == pytest.approx(total_of(expected[labels]))
        assert path.score == pytest.approx(path.log_probability + bonus)


def test_a_hotword_counts_only_as_a_whole_word_and_survives_a_narrow_beam():
    vocabulary = ctc.Vocabulary(TOKENS)
    x = spoken("RC", "A", "RT", " ", "A", "C", "A", "RT", " ", "C", "A", "RT")
    (path,) = ctc.beam_search(x, beam_width=2, hotwords=["CAT"], vocabulary=vocabulary)
    assert vocabulary.decode(path.labels) == "CAT ACAR CAT"
    assert path.score == pytest.approx(path.log_probability + 2 * 4)


@pytest.mark.parametrize("seed", range(6))
def test_greedy_and_alignment_find_the_likeliest_path(seed):
    blank = seed % 3
    logits, _, frames, _ = problem(seed, 6, 4, 3, 0, blank)
    x = log_softmax(logits)
    for n, best in enumerate(ctc.greedy(logits, frames, blank, from_logits=True)):
        sample = x[: frames[n], n]
        assert best.log_probability == pytest.approx(sample.max(1).sum())
        assert (best.times, best.ends) == spans_of(sample.argmax(1), blank)
        assert best.labels == list(sample.argmax(1)[best.times])
        for labels, paths in paths_by_labels(sample, blank).items():
            aligned = ctc.align(x[:, n], labels, frames[n], len(labels), blank)
            assert aligned.log_probability == pytest.approx(max(paths.values()))
            assert (aligned.times, aligned.ends) == spans_of(max(paths, key=paths.get), blank)


def test_what_cannot_be_decoded_is_refused():
    x = np.stack([spoken("C", "A")] * 2, axis=1)
    with pytest.raises(taut.InputError, match="the 2 labels of sample 1 need 3 frames"):
        ctc.align(x, [[1, 2], [2, 2]], [2, 2], [2, 2])
    with pytest.raises(taut.InputError, match="sample 1 the length 3"):
        ctc.beam_search(x, [2, 3])
    with pytest.raises(taut.InputError, match="top_paths"):
        ctc.beam_search(x, beam_width=2, top_paths=3)
    with pytest.raises(taut.InputError, match="DOG"):
        ctc.beam_search(x, hotwords=["DOG"], vocabulary=ctc.Vocabulary(TOKENS))


def test_a_vocabulary_keeps_its_classes_its_blank_and_its_bar():
    assert ctc.Vocabulary({"b": 2, "a": 1}).tokens == ["<blank>", "a", "b"]
    with pytest.raises(taut.InputError, match="no token has the class 1"):
        ctc.Vocabulary({"<pad>": 0, "a": 2})
    assert ctc.Vocabulary(["<blank>", " ", "a", "|"]).decode([2, 3, 1, 2]) == "a| a"

    vocabulary = pickle.loads(pickle.dumps(ctc.Vocabulary(TOKENS[::-1])))
    (path,) = ctc.beam_search(spoken("C", "A", "_", "T")[:, ::-1], vocabulary=vocabulary)
    assert vocabulary.decode(path.labels) == "CAT"


class TestCommand:
    @pytest.fixture(autouse=True)
    def _in_a_folder_with_scores(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        np.save("x.npy", spoken("A", " ", "C", "C", "_", "A", "RT"))
        Path("vocab.json").write_text(json.dumps({t: TOKENS.index(t) for t in sorted(TOKENS)}))

    def test_it_prints_text(self):
        assert run("decode x.npy --vocab vocab.json").stdout == "A CAR\n"
        assert run("decode x.npy --vocab vocab.json --greedy").stdout == "A CAR\n"
        assert run("decode x.npy --vocab vocab.json --hotword CAT").stdout == "A CAT\n"
        assert run("decode x.npy --vocab vocab.json --hotword CAT=0.5").stdout == "A CAR\n"
        assert run("decode x.npy").stdout == "2 1 3 2 4\n"

    @pytest.mark.parametrize(
        "content",
        [
            b"<pad>\n|\nA\nC\nR\nT",
            b"\xef\xbb\xbf<pad>\r\n|\r\nA\r\nC\r\nR\r\nT\r\n\r\n",
            b"<blank>\n \nA\nC\nR\nT\n",
            b"<blk> 0\n<space> 1\nA 2\nC 3\nR 4\nT 5\n",
            b"A   2\n|   1\nC   3\nR   4\nT   5\n",
            b"<pad>\t0\n|\t-1.5\nA\t-2\nC\t-3\nR\t-4\nT\t-5\n",
            b"<pad> 0\n| 1\nA 2\nC 3\nR 4\nT 5\n#0 6\n",
        ],
    )
    def test_a_file_of_lines(self, content):
        Path("tokens.txt").write_bytes(content)
        assert run("decode x.npy --vocab tokens.txt").stdout == "A CAR\n"

    def test_a_batch_with_lengths_and_top_paths(self):
        np.savez("b.npz", logits=np.stack([np.load("x.npy")] * 2), input_lengths=[7, 3])
        assert run("decode b.npz --vocab vocab.json").stdout == "A CAR\nA C\n"
        assert "7 samples of 2 frames" in error_of("decode b.npz --time-major")
        report = run_json("decode b.npz --vocab vocab.json --top-paths 2")
        first, second = report["samples"][0]
        assert (first["text"], second["text"]) == ("A CAR", "A CAT")
        assert first["times"] == [0, 1, 2, 5, 6]
        assert first["log_probability"] - second["log_probability"] == pytest.approx(1, abs=1e-4)

    def test_mistakes_are_named(self):
        Path("short.txt").write_text("|\nA\nC\nR\nT\n")
        assert "5 tokens, but the scores have 6" in error_of("decode x.npy --vocab short.txt")
        assert run("decode x.npy --vocab short.txt --blank 0").stdout == "A CAR\n"
        np.save("p.npy", np.exp(np.load("x.npy")).astype("f2"))
        assert "holds probabilities" in error_of("decode p.npy")
        np.save("square.npy", np.zeros((3, 3, 6)))
        assert "--time-major" in error_of("decode square.npy")
        np.save("many.npy", np.zeros((100, 20, 6)))
        assert "--batch-major" in error_of("decode many.npy")
        assert len(run("decode many.npy --batch-major --greedy").stdout.splitlines()) == 100
        Path("wide.txt").write_text("\n".join(TOKENS), "utf-16")
        assert "UTF-8" in error_of("decode x.npy --vocab wide.txt")

    def test_a_vocabulary_may_not_nest_without_end(self):
        Path("deep.json").write_text('{"a":' * 1_000_000 + "0" + "}" * 1_000_000)
        assert "must map each token" in error_of("decode x.npy --vocab deep.json")

"""Connectionist temporal classification on NumPy arrays: loss, decoding and alignment.

`x` is [time, batch, classes], or with `batch_major` [batch, time, classes]. It holds
log-probabilities, or with `from_logits` any scores. One sample may come without its batch axis, and
its result then has none either. Arguments are in the order of `torch.nn.functional.ctc_loss`.
"""

import math
import operator
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arguments import Path as FilePath
from ._arguments import budget, choice, flag, integer, real, text, texts, wrong_type
from ._arrays import Array, as_array
from ._native import CtcPath as Path
from ._native import CtcPlan as Plan

__all__ = [
    "LanguageModel",
    "Lexicon",
    "Path",
    "Plan",
    "StreamingSearch",
    "Vocabulary",
    "align",
    "beam_search",
    "greedy",
    "loss",
    "loss_and_gradient",
    "plan_inference",
    "plan_loss",
]

Reduction = Literal["mean", "sum", "none"]
Hotword = str | Sequence[int]
Constraints = Mapping[str, "int | Constraints"]


class Vocabulary:
    """The text of each class: a list of tokens, a dict of their classes, or a file of either."""

    def __init__(self, source: FilePath | Mapping[str, int] | Iterable[str]) -> None:
        if isinstance(source, str | os.PathLike):
            self._native = _native.CtcVocabulary.open(os.fsdecode(source))
        elif isinstance(source, Mapping):
            self._native = _native.CtcVocabulary.from_classes(
                [(text("each token", t), integer("each class", n)) for t, n in source.items()]
            )
        else:
            self._native = _native.CtcVocabulary(texts("tokens", source))

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return Vocabulary, (self.tokens,)

    @property
    def tokens(self) -> list[str]:
        """By class."""
        return self._native.tokens()

    @property
    def blank(self) -> int | None:
        """The class of a token such as "<blank>" or "<pad>"."""
        return self._native.blank()

    def decode(self, labels: Iterable[int]) -> str:
        """With single spaces between words, and without markers such as "<s>"."""
        return self._native.decode([operator.index(label) for label in labels])

    def encode(self, words: str) -> list[int]:
        """A spelling with the fewest tokens. Letter case counts."""
        return self._native.encode(text("words", words))


class LanguageModel:
    """A back-off n-gram model of words, from an ARPA file. Many searches may share one."""

    def __init__(self, path: FilePath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise wrong_type("path", "the path of an ARPA file", path)
        self._native = _native.CtcLanguageModel.open(os.fsdecode(path))
        self._path = os.path.abspath(path)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return LanguageModel, (self._path,)

    @property
    def counts(self) -> list[int]:
        """The number of n-grams of each order, from the single words up."""
        return self._native.counts()

    def log_probability(self, sentence: str) -> float:
        """The natural logarithm, for these words between <s> and </s>. Letter case counts."""
        return self._native.log_probability(text("sentence", sentence))


class Lexicon:
    """The only words that a search may spell: a list, or a file with one at each line's start."""

    def __init__(self, source: FilePath | Iterable[str]) -> None:
        if isinstance(source, str | os.PathLike):
            self._native = _native.CtcLexicon.open(os.fsdecode(source))
        else:
            self._native = _native.CtcLexicon(texts("words", source))

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return Lexicon, (self.words,)

    @property
    def words(self) -> list[str]:
        """The words as they were given."""
        return self._native.words()


def _flattened(constraints: Constraints, prefix: str = "") -> Iterator[tuple[str, int]]:
    for key, value in constraints.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", integer(f"the constraint {prefix}{key}", value)


def _plan_options(
    threads: int, memory: int | str | None, constraints: Constraints | None
) -> _native.CtcPlanOptions:
    return _native.CtcPlanOptions(
        integer("threads", threads, 0, 2**31 - 1),
        budget(memory),
        dict(_flattened(constraints or {})),
    )


def _sizes(**sizes: int) -> list[Any]:
    return [integer(name, size, minimum=0) for name, size in sizes.items()]


def plan_loss(
    batch: int,
    max_time: int,
    max_label_length: int,
    classes: int,
    *,
    dtype: DTypeLike = np.float32,
    with_gradient: bool = True,
    threads: int = 0,
    memory: int | str | None = None,
    constraints: Constraints | None = None,
) -> Plan:
    """The fastest plan for problems up to this size whose scratch fits in `memory`.

    If memory is short it first takes fewer samples at once, and then checkpoints in time.
    `constraints` fixes entries of its profile, as `{"parallel": {"time": 2}}` does.
    """
    sizes = _sizes(
        batch=batch, max_time=max_time, max_label_length=max_label_length, classes=classes
    )
    problem = _native.CtcLossProblem(_dtype(dtype), *[*sizes, flag("with_gradient", with_gradient)])
    return _native.ctc_plan_loss(problem, _plan_options(threads, memory, constraints))


def plan_inference(
    batch: int,
    max_time: int,
    classes: int,
    beam_width: int = 100,
    *,
    dtype: DTypeLike = np.float32,
    threads: int = 0,
    memory: int | str | None = None,
    constraints: Constraints | None = None,
) -> Plan:
    """The same for `beam_search`."""
    sizes = _sizes(batch=batch, max_time=max_time, classes=classes, beam_width=beam_width)
    problem = _native.CtcInferenceProblem(_dtype(dtype), *sizes)
    return _native.ctc_plan_inference(problem, _plan_options(threads, memory, constraints))


def _dtype(dtype: DTypeLike) -> _native.DType:
    return choice("dtype", np.dtype(dtype).name, _native.DType)


def _checked(plan: object) -> Plan | None:
    if plan is not None and not isinstance(plan, Plan):
        raise wrong_type("plan", "a taut.ctc.Plan", plan)
    return plan


class _Batch:
    """The scores with a batch axis, which one sample may have come without."""

    def __init__(self, x: ArrayLike, blank: int, from_logits: bool, batch_major: bool) -> None:
        self.x = as_array("x", x)
        self.is_single = self.x.ndim == 2
        if self.is_single:
            self.x = np.expand_dims(self.x, 0 if batch_major else 1)
        self.scores = _native.CtcScores(
            integer("blank", blank),
            flag("from_logits", from_logits),
            flag("batch_major", batch_major),
        )

    def lengths(self, name: str, lengths: ArrayLike) -> Array:
        return as_array(name, lengths).reshape(-1) if self.is_single else as_array(name, lengths)

    def input_lengths(self, lengths: ArrayLike | None) -> Array | None:
        return None if lengths is None else self.lengths("input_lengths", lengths)

    def labelled(
        self, targets: ArrayLike, input_lengths: ArrayLike, target_lengths: ArrayLike
    ) -> tuple[Array, Array, Array, Array]:
        labels = as_array("targets", targets)
        return (
            self.x,
            labels.reshape(1, -1) if self.is_single else labels,
            self.lengths("input_lengths", input_lengths),
            self.lengths("target_lengths", target_lengths),
        )

    def loss_options(
        self, reduction: str, zero_infinity: bool, plan: Plan | None
    ) -> _native.CtcLossOptions:
        how = choice("reduction", reduction, _native.CtcReduction)
        return _native.CtcLossOptions(
            self.scores, how, flag("zero_infinity", zero_infinity), _checked(plan)
        )


def loss(
    x: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
    from_logits: bool = False,
    plan: Plan | None = None,
    *,
    batch_major: bool = False,
) -> Array:
    """The negative log-likelihood. "mean" divides each sample's by its number of labels first.

    `targets` has a padded row for each sample, or is one vector that holds them all in turn. A
    sample with too few frames has the loss infinity, or with `zero_infinity` 0.
    """
    batch = _Batch(x, blank, from_logits, batch_major)
    options = batch.loss_options(reduction, zero_infinity, plan)
    value = _native.ctc_loss(*batch.labelled(targets, input_lengths, target_lengths), options)
    return value.reshape(()) if batch.is_single else value


def loss_and_gradient(
    x: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
    from_logits: bool = False,
    plan: Plan | None = None,
    *,
    batch_major: bool = False,
) -> tuple[Array, Array]:
    """The loss, and its true gradient with respect to `x`; with "none", that of the losses' sum.

    For log-probabilities, PyTorch gives this plus exp(x), which is right only after a log-softmax.
    """
    batch = _Batch(x, blank, from_logits, batch_major)
    options = batch.loss_options(reduction, zero_infinity, plan)
    arrays = batch.labelled(targets, input_lengths, target_lengths)
    value, gradient = _native.ctc_loss_and_gradient(*arrays, options)
    return (
        (value.reshape(()), gradient.squeeze(0 if batch_major else 1))
        if batch.is_single
        else (value, gradient)
    )


def _hotwords(hotwords: Iterable[Hotword] | Mapping[Any, float]) -> Iterator[_native.CtcHotword]:
    if isinstance(hotwords, str) or not isinstance(hotwords, Iterable):
        raise wrong_type("hotwords", "a list of words, or a dict of their boosts", hotwords)
    for word in hotwords:
        if not isinstance(word, Iterable):
            raise wrong_type("each hotword", "a string or a sequence of labels", word)
        boost = real("a hotword's boost", hotwords[word]) if isinstance(hotwords, Mapping) else None
        if isinstance(word, str):
            yield _native.CtcHotword([], boost, text("each hotword", word))
        else:
            labels = [integer("each label of a hotword", label) for label in word]
            yield _native.CtcHotword(labels, boost, "")


def _blank_of(blank: int | None, vocabulary: Vocabulary | None) -> int:
    if vocabulary is not None and not isinstance(vocabulary, Vocabulary):
        raise wrong_type("vocabulary", "a taut.ctc.Vocabulary", vocabulary)
    return ((vocabulary.blank if vocabulary else None) or 0) if blank is None else blank


def _search_options(
    scores: _native.CtcScores,
    beam_width: int,
    top_paths: int,
    hotwords: Iterable[Hotword] | Mapping[Any, float],
    vocabulary: Vocabulary | None,
    word_separator: int | None,
) -> _native.CtcSearchOptions:
    widths = integer("beam_width", beam_width), integer("top_paths", top_paths)
    options = _native.CtcSearchOptions(scores, *widths, list(_hotwords(hotwords)))
    if word_separator is not None:
        options.word_separator = integer("word_separator", word_separator)
    if vocabulary is not None:
        options.vocabulary = vocabulary._native
    return options


def _set_pruning(
    options: _native.CtcSearchOptions,
    max_labels: int | None,
    label_margin: float,
    beam_margin: float | None,
) -> None:
    if max_labels is not None:
        options.max_labels = integer("max_labels", max_labels)
    options.label_margin = real("label_margin", label_margin)
    if beam_margin is not None:
        options.beam_margin = real("beam_margin", beam_margin)


def _set_words(
    options: _native.CtcSearchOptions,
    language_model: LanguageModel | None,
    lexicon: Lexicon | None,
    language_weight: float | None,
    word_bonus: float | None,
    unknown_penalty: float | None,
) -> None:
    if language_model is not None:
        if not isinstance(language_model, LanguageModel):
            raise wrong_type("language_model", "a taut.ctc.LanguageModel", language_model)
        options.language_model = language_model._native
    if lexicon is not None:
        if not isinstance(lexicon, Lexicon):
            raise wrong_type("lexicon", "a taut.ctc.Lexicon", lexicon)
        options.lexicon = lexicon._native
    if language_weight is not None:
        options.language_weight = real("language_weight", language_weight)
    if word_bonus is not None:
        options.word_bonus = real("word_bonus", word_bonus)
    if unknown_penalty is not None:
        options.unknown_penalty = real("unknown_penalty", unknown_penalty)


def beam_search(
    x: ArrayLike,
    input_lengths: ArrayLike | None = None,
    blank: int | None = None,
    beam_width: int = 100,
    top_paths: int = 1,
    from_logits: bool = False,
    plan: Plan | None = None,
    *,
    batch_major: bool = False,
    hotwords: Iterable[Hotword] | Mapping[Any, float] = (),
    vocabulary: Vocabulary | None = None,
    word_separator: int | None = None,
    max_labels: int | None = None,
    label_margin: float = math.inf,
    beam_margin: float | None = None,
    language_model: LanguageModel | None = None,
    lexicon: Lexicon | None = None,
    language_weight: float | None = None,
    word_bonus: float | None = None,
    unknown_penalty: float | None = None,
) -> Any:
    """Prefix beam search. For each sample, a list of up to `top_paths` paths, best first.

    Args:
        blank: By default the vocabulary's, or 0.
        hotwords: Words in any spelling and letter case, or tuples of exact labels. Each occurrence
            adds 5 to a path's score, or less if it is short, or what a dict gives for it.
        vocabulary: Spells the words and the hotwords that are text, and names the word separator.
        word_separator: The label between words. With one, labels too count only as whole words.
        max_labels: Pruning: only this many labels of each frame extend a prefix.
        label_margin: Pruning: and only those this close to the frame's best log-probability.
        beam_margin: Pruning: drops a prefix whose score is this far below the best. The default is
            10 with a language model or a lexicon, and otherwise no limit.
        language_model: Scores the words, in any letter case.
        lexicon: Paths hold only its words, and those of the hotwords.
        language_weight: The factor of the model's log-probabilities. The default is 0.4.
        word_bonus: With a model, each word adds this to a path's score. The default is 0.
        unknown_penalty: And each character of an unknown word takes this off. The default is 0.5.
    """
    batch = _Batch(x, _blank_of(blank, vocabulary), from_logits, batch_major)
    options = _search_options(
        batch.scores, beam_width, top_paths, hotwords, vocabulary, word_separator
    )
    _set_pruning(options, max_labels, label_margin, beam_margin)
    _set_words(options, language_model, lexicon, language_weight, word_bonus, unknown_penalty)
    options.plan = _checked(plan)
    paths = _native.ctc_beam_search(batch.x, batch.input_lengths(input_lengths), options)
    return paths[0] if batch.is_single else paths


class StreamingSearch:
    """A beam search over one recording whose scores arrive chunk by chunk.

    However they are cut, it finds the paths that `beam_search` finds for the whole. The arguments
    are those of `beam_search`.
    """

    def __init__(
        self,
        *,
        blank: int | None = None,
        beam_width: int = 100,
        top_paths: int = 1,
        from_logits: bool = False,
        hotwords: Iterable[Hotword] | Mapping[Any, float] = (),
        vocabulary: Vocabulary | None = None,
        word_separator: int | None = None,
        max_labels: int | None = None,
        label_margin: float = math.inf,
        beam_margin: float | None = None,
        language_model: LanguageModel | None = None,
        lexicon: Lexicon | None = None,
        language_weight: float | None = None,
        word_bonus: float | None = None,
        unknown_penalty: float | None = None,
    ) -> None:
        scores = _native.CtcScores(
            integer("blank", _blank_of(blank, vocabulary)), flag("from_logits", from_logits), False
        )
        options = _search_options(
            scores, beam_width, top_paths, hotwords, vocabulary, word_separator
        )
        _set_pruning(options, max_labels, label_margin, beam_margin)
        _set_words(options, language_model, lexicon, language_weight, word_bonus, unknown_penalty)
        self._native = _native.CtcStreamingSearch(options)
        # The search runs without the GIL, so two threads could otherwise change it at once.
        self._lock = threading.Lock()

    def feed(self, x: ArrayLike) -> list[int]:
        """Takes the next frames, [time, classes]. Returns the labels of the best prefix so far."""
        chunk = as_array("x", x)
        with self._lock:
            return self._native.feed(chunk)

    def finish(self) -> list[Path]:
        """Ends the recording and returns its paths, best first. The next chunk begins a new one."""
        with self._lock:
            return self._native.finish()


def greedy(
    x: ArrayLike,
    input_lengths: ArrayLike | None = None,
    blank: int = 0,
    from_logits: bool = False,
    *,
    batch_major: bool = False,
) -> Any:
    """For each sample a `Path`: the likeliest class of each frame, without repeats and blanks."""
    batch = _Batch(x, blank, from_logits, batch_major)
    paths = _native.ctc_greedy(batch.x, batch.input_lengths(input_lengths), batch.scores)
    return paths[0] if batch.is_single else paths


def align(
    x: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int = 0,
    from_logits: bool = False,
    *,
    batch_major: bool = False,
) -> Any:
    """For each sample a `Path`: the likeliest alignment of its target."""
    batch = _Batch(x, blank, from_logits, batch_major)
    paths = _native.ctc_align(*batch.labelled(targets, input_lengths, target_lengths), batch.scores)
    return paths[0] if batch.is_single else paths

"""Small CTC problems, and their answers by going through every path."""

import itertools
from collections import defaultdict

import numpy as np


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def repeated(probabilities, frames):
    return np.log(np.tile(probabilities, (frames, 1)))


def problem(seed, time, batch, classes, width, blank=0):
    """Logits, targets and the two lengths. Some samples are empty, and some have too few frames."""
    rng = np.random.default_rng(seed)
    labels = np.delete(np.arange(classes), blank)
    return (
        2 * rng.standard_normal((time, batch, classes)),
        rng.choice(labels, (batch, width)),
        np.append(time, rng.integers(0, time + 1, batch - 1)),
        rng.integers(0, width + 1, batch),
    )


def paths_by_labels(x, blank):
    """For each sequence of labels, the paths that spell it and their log-probabilities."""
    frames, classes = x.shape
    found = defaultdict(dict)
    for path in itertools.product(range(classes), repeat=frames):
        labels = tuple(c for c, _ in itertools.groupby(path) if c != blank)
        found[labels][path] = sum(x[t, c] for t, c in enumerate(path))
    return found


def total_of(paths):
    return np.logaddexp.reduce([-np.inf, *paths.values()])


def spans_of(path, blank):
    """The first frame of each label, and the one after its last."""
    runs = [(c, [t for t, _ in run]) for c, run in itertools.groupby(enumerate(path), _class_of)]
    frames = [run for c, run in runs if c != blank]
    return [run[0] for run in frames], [run[-1] + 1 for run in frames]


def _class_of(frame):
    return frame[1]

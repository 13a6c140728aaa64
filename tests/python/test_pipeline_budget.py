"""A budget moves a pipeline's automatic cuts. Each function that is no test runs on every rank."""

import itertools
from functools import partial

import pytest

import taut
from budgets import assert_same_steps
from ranks import passes_on_ranks
from text_models import build, noise, with_open_batch

LAYERS = 6


def cut_to_fit():
    """Only the last layers are trained, so they hold far more than their share of the work."""
    body = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(p{i})" for i in range(2 * LAYERS))
    weights = {f"w{i}": noise(96, 96) / (4 + i) for i in range(2 * LAYERS)}
    batch, last = {"x0": noise(8, 96), "target": -noise(8, 96)}, f"x{2 * LAYERS}"
    model = with_open_batch(build(body, {"x0": batch["x0"]}, {last: batch["x0"]}, weights))
    options = {"train": list(weights)[LAYERS:], "accumulate": 4, "threads": 1}
    alone = partial(
        taut.Trainer, model, taut.MeanSquaredError(last), taut.AdamW(eps=1e-3), **options
    )
    stages = taut.world().size
    make = partial(alone, pipeline_stages=stages)

    overhead = make().plan(batch).overhead_bytes

    def least_for(**cuts):
        with pytest.raises(taut.BudgetError) as refusal:
            make(memory=0, **cuts).step(batch)
        return refusal.value.minimum_bytes

    free, roomy = make(), make(memory="1GiB")
    free.plan(batch), roomy.plan(batch)
    assert roomy.pipeline_cuts == free.pipeline_cuts

    minimum = least_for()
    assert minimum - overhead < 0.8 * (least_for(pipeline_cuts=free.pipeline_cuts) - overhead)
    every_choice = itertools.combinations([f"x{i}" for i in range(4, 2 * LAYERS)], stages - 1)
    best = min(least_for(pipeline_cuts=list(cuts)) for cuts in every_choice)
    assert minimum - overhead <= 1.1 * (best - overhead)
    tight = make(memory=minimum)
    assert tight.plan(batch).total_bytes <= minimum
    assert_same_steps(tight, alone(), batch)


@pytest.mark.parametrize("count", [2, 3])
def test_the_cuts_move_until_every_stage_fits(count):
    passes_on_ranks(count, cut_to_fit)

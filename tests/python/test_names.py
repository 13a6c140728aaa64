"""The names that Taut generates."""

import pytest

import taut
from layered_models import noise, parse
from taut import experimental


def test_the_table_has_each_prefix_once_and_in_its_group():
    table = experimental.reserved_prefixes()
    groups = {entry.prefix: entry.group for entry in table}
    assert len(groups) == len(table)
    assert groups["Accl2___"] == groups["Step___"] == "optimizer state"
    assert groups["Accum___"] == "accumulators"
    assert groups["adamBeta1___specific___"] == "hyperparameters"


@pytest.mark.parametrize(
    ("name", "stripped"),
    [
        ("Accl1___Gradient___w", "w"),
        ("F/Gradient___w", "F/Gradient___w"),
        ("lossScaling___default___FLOAT", "FLOAT"),
        ("lossScaling_FLOAT", "FLOAT"),
        ("Gradient___", "Gradient___"),
    ],
)
def test_stripping(name, stripped):
    assert experimental.strip_prefixes(name) == stripped


def test_derived_names():
    assert experimental.scoped("F/G", experimental.gradient_name("x")) == "F/G/Gradient___x"
    assert experimental.edge_gradient_name(104, 1) == "Gradient___104_1"
    assert experimental.recomputed_name("x") == "x__re"


def model_with(name):
    body = f"{name} = Mul(x, w) \n loss = ReduceSum<keepdims=0>({name})"
    return parse(f"named (float[2] x) => (float loss) {{ {body} }}", w=noise(2))


@pytest.mark.parametrize(
    ("name", "options", "purpose"),
    [
        ("Accl1___w", {}, 'the optimizer state of "w"'),
        ("Step___w", {}, 'the step count of "w"'),
        ("Gradient___w", {"fetch": ["Gradient___w"]}, 'the gradient of "w"'),
        ("randomSeed___", {}, "the key of its random numbers"),
        ("skipped", {"fetch": ["skipped"], "clip_norm": 1}, "a result"),
    ],
)
def test_a_collision_is_an_error(name, options, purpose):
    with pytest.raises(taut.InputError, match=f'"{name}", but Taut needs that name for {purpose}'):
        taut.Trainer(model_with(name), **options)


@pytest.mark.parametrize("name", ["Accl1___w", "Accl1___other", "Gradient___other", "Accum___w"])
def test_a_reserved_prefix_alone_is_no_collision_and_gives_no_role(name):
    trainer = taut.Trainer(model_with(name), optimizer=taut.SGD(), fetch=[name], accumulate=1)
    assert list(trainer.step({"x": [1, 1]})[name]) == list(noise(2))


def test_gradients_and_their_parts_are_named_in_the_schedule():
    model = parse(
        """twice (float[2,2] x) => (float loss) {
          a = MatMul(x, w)
          b = MatMul(a, w)
          loss = ReduceSum<keepdims=0>(b)
        }""",
        w=noise(2, 2),
    )
    schedule = experimental.schedule(taut.Trainer(model).plan({}))
    assert schedule.tensors("Gradient___a")
    assert schedule.find_tensors(experimental.edge_gradient_name(3, 1))

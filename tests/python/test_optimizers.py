"""PopART's variants against check values and a plain NumPy version; groups, schedules, clipping.

tests/parity/ compares the rest with torch.optim.
"""

import numpy as np
import pytest

import taut
from layered_models import noise, parse
from small_models import PARAMETERS, assert_close, mlp, samples

LOSS = taut.CrossEntropy("logits")


def linear(**weights):
    """The gradient of each weight w is the input "g_w"."""
    inputs = ", ".join(f"float[{len(w)}] g_{name}" for name, w in weights.items())
    terms = "".join(f"t_{name} = MatMul({name}, g_{name})\n" for name in weights)
    total = ", ".join(f"t_{name}" for name in weights)
    arrays = {name: np.float32(w) for name, w in weights.items()}
    return parse(f"linear ({inputs}) => (float loss) {{ {terms} loss = Sum({total}) }}", **arrays)


POPART = {"lr": 0.1, "eps": 1e-6}


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (taut.SGD(0.1, 0.9, weight_decay=0.1), [0.94, 0.8266]),
        (taut.SGD(0.1, 0.9, weight_decay=0.1, combined_accumulator=True), [0.94, 0.8266]),
        (taut.SGD(0.1, 0.9, 0.5, always_dampen=True), [0.975, 0.9275]),
        (taut.SGD(0.1, 0.9, 0.5), [0.95, 0.88]),
        (taut.SGD(0.1, 0.9, nesterov=True, velocity_scaling=8), [0.905, 0.7695]),
        (taut.AdamW(**POPART, weight_decay=0.1), [0.89, 0.7811]),
        (taut.Adam(**POPART, bias_correction=False), [0.683792, 0.258852]),
        (taut.Adamax(**POPART, eps_outside_max=True), [0.9, 0.8]),
        (taut.Lamb(**POPART), [0.9, 0.81]),
        (taut.Adagrad(**POPART), [0.9, 0.829290]),
        (taut.RMSprop(**POPART), [0.000020, -0.708851]),
        (taut.RMSprop(**POPART, tensorflow=True), [0.949811, 0.899434]),
        (taut.RMSprop(**POPART, centered=True), [-0.005018, -0.721049]),
        (taut.Adadelta(**POPART, rho=0.99), [0.999, 0.997998]),
    ],
    ids=str,
)
def test_check_values(optimizer, expected):
    trainer = taut.Trainer(linear(w=[1]), optimizer=optimizer)
    for value in expected:
        trainer.step({"g_w": [0.5]})
        assert trainer.weights["w"][0] == pytest.approx(value, abs=2e-6)


def clipped(x, most):
    return x if most is None else x * most / max(np.linalg.norm(x), most)


def numpy_sgd(o, w, gradients, clip, scale):
    v, take = 0, (1 - o.dampening) * o.velocity_scaling
    for g in gradients:
        if o.momentum == 0:
            w = w - o.lr * (1 - o.dampening) * (
                clipped(g * scale, clip) / scale + o.weight_decay * w
            )
            continue
        d = g + o.weight_decay * w
        v = clipped(o.momentum * v + take * d, clip)
        direction = o.velocity_scaling * d + o.momentum * v if o.nesterov else v
        w = w - o.lr / o.velocity_scaling * direction
    return w


def numpy_adam(o, w, gradients, clip, scale):
    (b1, b2), m, v = o.betas, 0, 0
    decouples = getattr(o, "decoupled_weight_decay", True)
    for t, raw in enumerate(gradients, 1):
        g = clipped(raw if decouples else raw + o.weight_decay * w, clip)
        m = b1 * m + (1 - b1) * g
        if isinstance(o, taut.Adamax):
            v = np.maximum(b2 * v, abs(g))
            u = m / (1 - b1**t) / (v + o.eps)
        else:
            v = b2 * v + (1 - b2) * g * g
            c1, c2 = (1 - b1**t, 1 - b2**t) if o.bias_correction else (1, 1)
            u = m / c1 / (np.sqrt(v / c2) + o.eps)
        u = u + decouples * o.weight_decay * w
        if isinstance(o, taut.Lamb) and o.max_weight_norm > 0:
            u = u * min(np.linalg.norm(w), o.max_weight_norm) / np.linalg.norm(u)
        w = w - o.lr * u
    return w


def numpy_adaptive(o, w, gradients, clip, scale):
    a, tensorflow = getattr(o, "alpha", getattr(o, "rho", 0)), getattr(o, "tensorflow", False)
    s, c, p = float(tensorflow), 0, 0
    for raw in gradients:
        decay = o.weight_decay * w
        g, decay = (raw, decay) if o.decoupled_weight_decay else (raw + decay, 0)
        s = s + g * g if isinstance(o, taut.Adagrad) else a * s + (1 - a) * g * g
        if isinstance(o, taut.Adadelta):
            x = g * np.sqrt(c + o.eps) / np.sqrt(s + o.eps)
            c = a * c + (1 - a) * x * x
        else:
            c = a * c + (1 - a) * g if getattr(o, "centered", False) else 0
            x = g / (np.sqrt(s - c * c + o.eps) if tensorflow else np.sqrt(s - c * c) + o.eps)
        if tensorflow and o.momentum:
            p = o.momentum * p + o.lr * x
            w = w - (p + decay)
        else:
            p = o.momentum * p + x
            w = w - o.lr * (p + decay)
    return w


def variants():
    for combined in (False, True):
        common = {"weight_decay": 0.1, "always_dampen": True, "combined_accumulator": combined}
        yield numpy_sgd, taut.SGD(0.05, 0, 0.3, **common)
        yield numpy_sgd, taut.SGD(0.05, 0.8, 0.3, velocity_scaling=4, **common)
        yield numpy_sgd, taut.SGD(0.05, 0.8, nesterov=True, velocity_scaling=0.5, **common)
    for decoupled in (False, True):
        common = {
            "lr": 0.02,
            "eps": 1e-2,
            "weight_decay": 0.01,
            "decoupled_weight_decay": decoupled,
        }
        yield numpy_adam, taut.Adam(bias_correction=False, **common)
        yield numpy_adam, taut.Adamax(eps_outside_max=True, **common)
        for most in (0, 0.5, 10):
            yield numpy_adam, taut.Lamb(max_weight_norm=most, bias_correction=most > 1, **common)
        for momentum in (0, 0.7):
            yield numpy_adaptive, taut.Adagrad(momentum=momentum, **common)
            yield numpy_adaptive, taut.Adadelta(momentum=momentum, **common)
            for centered, tensorflow in ((True, False), (False, True), (True, True)):
                shape = {"momentum": momentum, "centered": centered, "tensorflow": tensorflow}
                yield numpy_adaptive, taut.RMSprop(alpha=0.9, **shape, **common)


GRADIENTS = [noise(700, seed=step) for step in range(20)]


def trained(optimizer, **options):
    trainer = taut.Trainer(linear(w=noise(700, seed=99)), optimizer=optimizer, **options)
    trainer.steps([{"g_w": g} for g in GRADIENTS])
    return trainer.weights["w"]


@pytest.mark.parametrize(("reference", "optimizer"), list(variants()), ids=lambda x: str(x)[:12])
def test_variants_match_numpy(reference, optimizer):
    start, gradients = np.float64(noise(700, seed=99)), np.float64(GRADIENTS)
    assert_close(trained(optimizer), reference(optimizer, start, gradients, None, 1))
    if reference is not numpy_adaptive:
        actual = trained(optimizer, clip_norm=5, clip_as_popart=True, loss_scale=2)
        assert_close(actual, reference(optimizer, start, gradients, 5, 2))


@pytest.mark.parametrize("kind", [taut.Adam, taut.Adamax, taut.Lamb])
def test_scaled_state_follows_a_changing_loss_scale(kind):
    common = {"lr": 0.02, "eps": 1e-2, "weight_decay": 0.1}
    rule = taut.AutomaticLossScale(initial=4, growth_interval=3)
    actual = trained(kind(**common, scaled_state=True), loss_scale=rule, clip_norm=15)
    assert_close(actual, trained(kind(**common), clip_norm=15))


def test_an_update_is_one_pass_and_lambs_is_two():
    def passes(optimizer):
        plan = taut.Trainer(linear(w=np.ones(99)), optimizer=optimizer).plan({})
        schedule = taut.experimental.schedule(plan)
        readers = schedule.uses(schedule.tensors("Accl1___w")[0])
        return [schedule.name(schedule[position].op).split()[0] for position in readers]

    for optimizer in (taut.SGD(momentum=0.5), taut.AdamW(amsgrad=True), taut.Adadelta()):
        assert passes(optimizer) == ["matmul+map"]
    assert passes(taut.Lamb()) == ["map_sum", "map"]


def steps_taken(trainer, names="ab"):
    before = {name: trainer.weights[name][0] for name in names}
    trainer.step({f"g_{name}": [1] for name in names})
    return pytest.approx([before[name] - trainer.weights[name][0] for name in names], abs=1e-6)


def test_groups_override_the_optimizer_and_values_change_without_compiling(capfd, monkeypatch):
    groups = {"[bc]": {"lr": 0.5}, "c": {"lr": 0.25, "maximize": True}}
    trainer = taut.Trainer(linear(a=[1], b=[1], c=[1]), optimizer=taut.SGD(lr=1), groups=groups)
    assert steps_taken(trainer, "abc") == [1, 0.5, -0.25]

    monkeypatch.setenv("TAUT_TRACE", "time")
    trainer.set_hyperparameters(lr=2, weight_decay=1)
    trainer.set_hyperparameters("c", lr=0.125, weight_decay=0)
    assert steps_taken(trainer, "abc") == [2, 0.75, -0.125]
    assert trainer.hyperparameters("b")["lr"] == 0.5
    assert capfd.readouterr().err == ""

    trainer.set_hyperparameters(momentum=0.5, weight_decay=0)
    assert steps_taken(trainer, "abc") == [2, 0.5, -0.125]
    assert steps_taken(trainer, "abc") == [3, 0.75, -0.1875]
    assert "assemble" in capfd.readouterr().err


def test_a_refused_change_changes_nothing():
    trainer = taut.Trainer(linear(a=[1], b=[1]), optimizer=taut.SGD(lr=1))
    for values, message in [
        ({"lr": 2, "momentum": -1}, "momentum must be 0 or more"),
        ({"lr": 2, "eps": 1}, 'sgd has no setting "eps"'),
        ({"nesterov": True}, "cannot change"),
        ({"loss_scale": 8}, "only if the trainer was made with one"),
        ({"group": "a", "lr": 2}, 'no group "a"'),
    ]:
        with pytest.raises(taut.InputError, match=message):
            trainer.set_hyperparameters(**values)
    assert steps_taken(trainer) == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"z*": {"lr": 1}}}, r'"z\*" matches none'),
        ({"groups": {"a": {"rho": 1}}}, r'(?s)group "a".*no setting "rho"'),
        ({"optimizer": taut.SGD(velocity_scaling=0)}, "velocity_scaling"),
        ({"optimizer": taut.RMSprop(alpha=1.5)}, "alpha"),
        ({"clip_norm": {"a": 1, "*": 2}}, '"a" is in two clip groups'),
        ({"clip_norm": 0}, "above 0"),
        ({"optimizer": taut.Adagrad(), "clip_norm": 1, "clip_as_popart": True}, "no clipping"),
        ({"lr_schedule": taut.LRSchedule("step")}, "step_size"),
        ({"loss_scale": 0}, "loss scale"),
    ],
)
def test_bad_recipes_are_refused(options, message):
    with pytest.raises(taut.InputError, match=message):
        taut.Trainer(linear(a=[1], b=[1]), **options)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (taut.LRSchedule(warmup_steps=4), [0.25, 0.5, 0.75, 1, 1]),
        (
            taut.LRSchedule("linear", warmup_steps=2, total_steps=6),
            [0.5, 1, 1, 0.75, 0.5, 0.25],
        ),
        (taut.LRSchedule("cosine", total_steps=3, final_factor=0.2), [1, 0.8, 0.4, 0.2, 0.2]),
        (
            taut.LRSchedule("step", warmup_steps=1, step_size=2, gamma=0.5),
            [1, 1, 1, 0.5, 0.5, 0.25],
        ),
    ],
)
def test_schedules(schedule, factors):
    trainer = taut.Trainer(linear(a=[1]), optimizer=taut.SGD(lr=1), lr_schedule=schedule)
    for factor in factors:
        assert steps_taken(trainer, "a") == [factor]


def test_a_schedule_ends_with_fit_unless_told_otherwise():
    data = samples(10)
    implied, told = (
        taut.Trainer(
            mlp().SerializeToString(),
            LOSS,
            lr_schedule=taut.LRSchedule("cosine", total_steps=total),
        )
        for total in (None, 9)
    )
    with pytest.raises(taut.InputError, match="total_steps"):
        implied.step(data)
    for trainer in (implied, told):
        trainer.fit(data, batch_size=4, epochs=3, progress=False)
    for name in PARAMETERS:
        np.testing.assert_array_equal(implied.weights[name], told.weights[name])


def test_each_group_is_clipped_by_its_own_norm_and_fetched_gradients_are_not():
    trainer = taut.Trainer(
        linear(a=[0], b=[0], c=[0], d=[0]),
        optimizer=taut.SGD(lr=1),
        clip_norm={("a", "b"): 1, "c": 20},
        fetch=["Gradient___a"],
        loss_scale=64,
    )
    results = trainer.step({"g_a": [3], "g_b": [4], "g_c": [10], "g_d": [50]})
    assert_close(results["gradient_norm"], [5, 10])
    assert_close(results["Gradient___a"], [3])
    assert_close([trainer.weights[name][0] for name in "abcd"], [-0.6, -0.8, -10, -50])


def test_steps_keeps_all_the_final_every_nth_or_the_sum():
    batches = [samples(4, seed) for seed in range(7)]
    fetch = ["hidden", "logits", "Gradient___fc2.bias"]
    single, trainer = (taut.Trainer(mlp().SerializeToString(), LOSS, fetch=fetch) for _ in range(2))
    each = [single.step(batch) for batch in batches]

    results = trainer.steps(batches, {"hidden": "final", "logits": 3, fetch[2]: "sum"})

    np.testing.assert_array_equal(results["loss"], [step["loss"] for step in each])
    np.testing.assert_array_equal(results["hidden"], each[-1]["hidden"])
    np.testing.assert_array_equal(results["logits"], [each[2]["logits"], each[5]["logits"]])
    assert_close(results[fetch[2]], sum(step[fetch[2]] for step in each))
    with pytest.raises(taut.InputError, match='no result "linear"'):
        trainer.steps(batches, {"linear": "all"})
    assert trainer.step_count == 7

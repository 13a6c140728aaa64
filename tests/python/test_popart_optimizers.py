"""PopART's optimizers, against steps worked out from their formulas."""

import numpy as np
import pytest

import taut.popart as popart
from popart_programs import GRADIENT, close, run, session_for, weight
from taut.popart import SGD, Adam, AdamMode, Adaptive, AdaptiveMode, ClipNormSettings

SEPARATE = {"accumulatorAndMomentum": popart.SGDAccumulatorAndMomentum.Separate}
L2 = {"weight_decay_mode": popart.WeightDecayMode.L2Regularization}


def fixed(**values):
    return {f"default{name}": (value, True) for name, value in values.items()}


def changing(**values):
    return {f"default{name}": (value, False) for name, value in values.items()}


def linear_session(optimizer, anchors=(), dtype=np.float32, **settings):
    """The weights "a" and "b[0]" start at 1, and the inputs "da" and "db" are their gradients."""
    builder = popart.Builder()
    terms = [
        builder.aiOnnx.mul(
            [
                builder.addInitializedInputTensor(np.ones(1, dtype), name),
                builder.addInputTensor(dtype, [1], f"d{name[0]}"),
            ],
            f"times_{name[0]}",
        )
        for name in ("a", "b[0]")
    ]
    return session_for(builder, anchors, builder.aiOnnx.sum(terms), optimizer, **settings)


def step(session, da=0.5, db=0.5):
    run(session, {"da": np.float32(da), "db": np.float32(db)})
    return [weight(session, name)[0] for name in ("a", "b[0]")]


RATE = fixed(LearningRate=0.1)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (SGD(), [0.95, 0.9]),
        (popart.ConstSGD(0.1, weight_decay=0.1, loss_scaling=4), [0.94, 0.8806]),
        (SGD(fixed(Dampening=0.5)), [0.975, 0.95]),
        (SGD(fixed(Momentum=0.9, WeightDecay=0.1)), [0.94, 0.8266]),
        (SGD(fixed(Momentum=0.9, WeightDecay=0.1, VelocityScaling=4), **SEPARATE), [0.94, 0.8266]),
        (SGD(fixed(Momentum=0.9, Dampening=0.5)), [0.975, 0.9275]),
        (SGD({**fixed(Momentum=0.9), "nesterov": (True, True)}), [0.905, 0.7695]),
        (SGD({"nesterov": (True, True)}), [0.95, 0.9]),
        (Adam(fixed(WeightDecay=0.1)), [0.89, 0.7811]),
        (Adam(fixed(WeightDecay=0.1), **L2), [0.9, 0.800047]),
        (Adam(mode=AdamMode.AdamNoBias), [0.683792, 0.258852]),
        (Adam(mode=AdamMode.AdaMax), [0.9, 0.8]),
        (Adam(mode=AdamMode.Lamb), [0.9, 0.81]),
        (Adam(fixed(MaxWeightNorm=0.5), mode=AdamMode.LambNoBias), [0.95, 0.9]),
        (Adaptive(RATE, mode=AdaptiveMode.AdaGrad), [0.9, 0.829290]),
        (Adaptive(), [0.900002, 0.829115]),
        (Adaptive(RATE, rmsprop_tf_variant=True), [0.949811, 0.899434]),
        (Adaptive(RATE, mode=AdaptiveMode.CenteredRMSProp), [-0.005018, -0.721049]),
        (Adaptive(RATE, mode=AdaptiveMode.AdaDelta), [0.999, 0.997998]),
    ],
)
def test_two_steps_from_one(optimizer, expected):
    session = linear_session(optimizer)
    close([step(session)[0], step(session)[0]], expected, 2e-6)


def test_specific_values_and_their_update():
    def optimizer(rate, own_rate, scale):
        result = SGD({**changing(LearningRate=rate), "lossScaling": (scale, False)})
        result.insertSpecific("b[0]", {"learningRate": (own_rate, False), "weightDecay": (1, True)})
        return result

    session = linear_session(optimizer(0.1, 0.2, 1), [GRADIENT + "a"])
    close(step(session), [0.95, 0.7])
    session.updateOptimizerFromHost(optimizer(0, 0.5, 32))
    close(step(session), [0.95, 0.1])
    close(run(session, {"da": np.float32(2), "db": np.float32(0)})[GRADIENT + "a"], [64])


@pytest.mark.parametrize(("form", "second"), [({}, 0.9), (SEPARATE, 0.875)])
def test_a_momentum_that_starts_at_zero_keeps_its_state(form, second):
    """A combined velocity was prepared with the old momentum."""
    session = linear_session(SGD(changing(Momentum=0), **form))
    step(session)
    session.updateOptimizerFromHost(SGD(changing(Momentum=0.5), **form))
    close(step(session)[0], second)


def test_state_is_read_and_written_like_a_weight():
    session = linear_session(SGD(fixed(Momentum=0.5, WeightDecay=0.2)))
    velocity = popart.reservedAcclPrefix() + "a"
    close(weight(session, velocity), [0.2])
    step(session)
    close(weight(session, velocity), [0.5 * 0.7 + 0.2 * 0.93])
    session.writeWeights(popart.PyWeightsIO({velocity: np.float32([0])}))
    session.weightsFromHost()
    close(step(session)[0], 0.88)


def test_scaled_state_keeps_the_loss_scale():
    session = linear_session(Adam({"lossScaling": (8, False)}, scaled_optimizer_state=True))
    step(session)
    close([weight(session, f"Accl{i}___a")[0] for i in (1, 2)], [0.1 * 4, 0.001 * 16])
    session.updateOptimizerFromHost(Adam({"lossScaling": (2, False)}, scaled_optimizer_state=True))
    close(step(session)[0], 0.8)
    close(weight(session, "Accl1___a"), [0.19])


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([ClipNormSettings.clipAllWeights(1)], [0.4, 0.2]),
        ([ClipNormSettings.clipWeights(["b[0]"], 2)], [-2, -1]),
        ([ClipNormSettings(["a"], 1), ClipNormSettings(["b[0]"], 10)], [0, -3]),
    ],
)
def test_clipping(groups, expected):
    close(step(linear_session(popart.ConstSGD(1, clip_norm_settings=groups)), 3, 4), expected)


@pytest.mark.parametrize("tracked", [None, ["a"]])
def test_automatic_loss_scaling(tracked):
    """The scale doubles until a gradient passes an eighth of the largest float16."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [1, 1])
    y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(np.ones((1, 1), "f2"), "a")])
    rule = popart.AutomaticLossScalingSettings(enabled=True, toTrackTensors=tracked)
    session = session_for(
        builder,
        [GRADIENT + y],
        y,
        SGD({**fixed(LearningRate=0.125), "lossScaling": (2048, False)}),
        batches=5,
        automaticLossScalingSettings=rule,
    )
    scales = run(session, {x: np.ones(5, np.float16)})[GRADIENT + y]
    assert scales.dtype == np.float16
    assert scales.ravel().tolist() == [2048, 4096, 8192, 4096, 8192]
    assert weight(session, "lossScaleUpdateFactor") == 2
    assert weight(session, "a") == 1 - 5 * 0.125
    session.updateOptimizerFromHost(SGD({**fixed(LearningRate=0.125), "lossScaling": (3, False)}))
    assert run(session, {x: np.ones(5, np.float16)})[GRADIENT + y][0] == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(fixed(Beta1=0.5)), 'SGD has no key "defaultBeta1"'),
        (lambda: SGD(fixed(Momentum=-1)), "defaultMomentum must be at least 0"),
        (lambda: SGD(fixed(LearningRate=0)), "cannot be a constant 0"),
        (lambda: Adam(fixed(Eps=0)), "defaultEps must be above 0"),
        (lambda: Adam({"lossScaling": (0, False)}), "lossScaling must be above 0"),
        (lambda: SGD({**fixed(Dampening=0.1), "nesterov": (True, True)}), "dampening"),
        (lambda: SGD().insertSpecific("a", {"lossScaling": (2, True)}), "has no key"),
        (lambda: Adaptive(mode=AdaptiveMode.AdaGrad, rmsprop_tf_variant=True), "AdaGrad"),
        (lambda: SGD({}, [ClipNormSettings.clipAllWeights(1)] * 2), "cannot be combined"),
        (lambda: linear_session(SGD({}, [ClipNormSettings(["c"], 1)])), 'names "c"'),
        (
            lambda: linear_session(
                SGD(), automaticLossScalingSettings=popart.AutomaticLossScalingSettings(True)
            ),
            "not constant",
        ),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(popart.popart_exception, match=message):
        make()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Adam(changing(LearningRate=0.1)), "class and modes"),
        (SGD(changing(LearningRate=0.1), **SEPARATE), "class and modes"),
        (SGD(fixed(LearningRate=0.1)), "learningRate: not constant"),
        (SGD(changing(LearningRate=1) | fixed(WeightDecay=1)), "weightDecay: constant 0"),
        (SGD(changing(LearningRate=1), [ClipNormSettings.clipAllWeights(1)]), "clip groups"),
    ],
)
def test_a_replacement_must_match(other, message):
    session = linear_session(SGD(changing(LearningRate=0.1)))
    with pytest.raises(popart.popart_exception, match=message):
        session.updateOptimizerFromHost(other)
    close(step(session), [0.95, 0.95])

"""Files from tf2onnx, against the Keras 2 and Keras 3 models that they came from."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf2onnx
import tf_keras
from training import STEPS, count_trained, losses_of, quiet_trainer

import taut
from small_models import run_onnxruntime

RATE = 0.05


def stack(k, shape, *layers):
    return k.Sequential([k.Input(shape), *layers], name="net")


def dense(k):
    n = k.layers
    return stack(
        k,
        (8,),
        *(n.Dense(12, "relu"), n.LayerNormalization(), n.Dense(12, "tanh"), n.LayerNormalization()),
        *(n.Dense(12, kernel_initializer="he_normal"), n.PReLU(), n.Dense(12), n.PReLU()),
        n.Dense(1),
    )


def convolutions(k):
    n = k.layers
    return stack(
        k,
        (8, 8, 3),
        n.Rescaling(np.float32([0.5, 0.25, 2]).tolist(), 0.5),
        *(n.Conv2D(8, 3, activation="tanh"), n.DepthwiseConv2D(3, activation="tanh")),
        *(n.SeparableConv2D(8, 2, activation="tanh"), n.Conv2DTranspose(8, 2)),
        *(n.GroupNormalization(2), n.Reshape((16, 8)), n.Conv1D(4, 3, activation="tanh")),
        *(n.Flatten(), n.Dense(2)),
    )


def recurrent(k):
    n, sequences = k.layers, {"return_sequences": True}
    return stack(
        k,
        (5, 3),
        *(n.Bidirectional(n.LSTM(4, **sequences)), n.LSTM(4, **sequences), n.LSTM(4, **sequences)),
        *(n.GRU(4, **sequences), n.GRU(4), n.Dense(2)),
    )


def called_twice(k):
    x, n = k.Input((8,)), k.layers
    layer, norm = n.Dense(8, "tanh", name="shared"), n.LayerNormalization(name="norm")
    h = n.LayerNormalization()(n.Dense(8)(norm(layer(norm(layer(x))))))
    return k.Model(x, n.Dense(2)(h), name="net")


def one_seed(k):
    def layer(name):
        start = k.initializers.GlorotUniform(seed=1)
        return k.layers.Dense(8, "tanh", kernel_initializer=start, name=name)

    return stack(k, (8,), layer("first"), layer("second"), k.layers.Dense(2))


def attention(k):
    x, n = k.Input((5, 8)), k.layers
    h = n.LayerNormalization()(n.Add()([x, n.MultiHeadAttention(2, 4)(x, x)]))
    return k.Model(x, n.Dense(2)(h), name="net")


def batch_norms(k):
    n = k.layers
    hidden = [n.Dense(8, "relu"), n.BatchNormalization()]
    hidden += [n.Dense(8, use_bias=False), n.BatchNormalization()]
    return stack(k, (8,), *hidden, n.ReLU(), n.Dense(2))


def positions(k):
    class Positions(k.layers.Layer):
        def build(self, shape):
            self.table = self.add_weight(name="table", shape=shape[1:], initializer="zeros")

        def call(self, x):
            return x + self.table

    return stack(k, (5, 8), k.layers.Dense(8), Positions(), k.layers.Dense(2))


def convert(model, path):
    spec = [tf.TensorSpec(model.inputs[0].shape, name="x")]
    if isinstance(model, tf_keras.Model):
        tf2onnx.convert.from_keras(model, spec, output_path=path)
    else:
        model(np.zeros((1, *spec[0].shape[1:])))
        model.export(path, format="onnx", input_signature=spec, verbose=False)
    return path


def convert_saved_model(model, path):
    """The other way to a file, which names the tensors differently."""
    model(np.zeros((1, *model.inputs[0].shape[1:])))
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", model.call, [tf.TensorSpec(model.inputs[0].shape, name="x")])
    archive.write_out(str(path.parent / "saved"), verbose=False)
    flags = ["--saved-model", path.parent / "saved", "--output", path]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *flags], check=True)
    return path


def disturb(model, random):
    """As training would."""
    for weight in model.trainable_weights:
        weight.assign_add(np.float32(random.normal(0, 0.2, weight.shape)))


def keras_losses(model, x, target, optimizer):
    """With the statistics of BatchNormalization fixed, as they are in the file."""
    losses = []
    for _ in range(STEPS):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=False) - target) ** 2)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        losses.append(float(loss))
    return losses


@pytest.fixture(params=[tf_keras, keras], ids=["keras2", "keras3"])
def k(request):
    request.param.backend.clear_session()
    request.param.utils.set_random_seed(0)
    return request.param


def check_follows(k, model, path, convert=convert):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(16, *model.inputs[0].shape[1:])))
    target = np.float32(random.normal(1, 1, model(x).shape))
    trainer, batch = quiet_trainer(convert(model, path), taut.SGD(lr=RATE)), {"x": x}
    assert count_trained(trainer) == sum(np.prod(w.shape) for w in model.trainable_weights)
    expected = keras_losses(model, x, target, k.optimizers.SGD(RATE))
    np.testing.assert_allclose(losses_of(trainer, batch | {"target": target}), expected, 2e-3)

    trainer.export(path)
    (output,) = run_onnxruntime(path, batch).values()
    np.testing.assert_allclose(output, model(x), 2e-2, 2e-3)
    assert quiet_trainer(path, taut.SGD()).parameters == trainer.parameters


MODELS = [dense, convolutions, recurrent, called_twice, one_seed, attention]


@pytest.mark.parametrize("make", [*MODELS, batch_norms, positions])
def test_a_new_model_trains_as_in_keras(k, make, tmp_path, request):
    if k is tf_keras and make is attention:
        reason = "the kernel of the output projection is reshaped at run time, and gets no bias"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    check_follows(k, make(k), tmp_path / "model.onnx")


@pytest.mark.parametrize("make", MODELS)
def test_a_trained_model_trains_as_in_keras(k, make, tmp_path):
    model = make(k)
    disturb(model, np.random.default_rng(1))
    check_follows(k, model, tmp_path / "model.onnx")


def test_a_new_saved_model_trains_as_in_keras(tmp_path):
    keras.utils.set_random_seed(0)
    check_follows(keras, dense(keras), tmp_path / "model.onnx", convert_saved_model)


def test_a_new_head_gets_its_bias_and_a_trained_layer_that_had_none_does_not(k, tmp_path):
    base = stack(k, (8,), k.layers.Dense(16, "tanh"), k.layers.Dense(32, "tanh", use_bias=False))
    disturb(base, np.random.default_rng(1))
    model = k.Sequential([k.Input((8,)), base, k.layers.Dense(3)])
    check_follows(k, model, tmp_path / "model.onnx")


@pytest.mark.parametrize("name", [None, "units"])
def test_a_scaler_of_the_output_stays_fixed(name, tmp_path):
    tf_keras.utils.set_random_seed(0)
    n = tf_keras.layers
    scaler = n.Normalization(invert=True, name=name)
    scaler.adapt(np.float32(np.random.default_rng(0).normal(3, 2, (50, 8))))
    check_follows(tf_keras, stack(tf_keras, (8,), n.Dense(8), scaler), tmp_path / "model.onnx")


@pytest.mark.parametrize("scaler", ["Normalization", "BatchNormalization"])
def test_features_in_large_units_stay_scaled(k, scaler, tmp_path):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(50_000, 10_000, (64, 4)))
    if scaler == "Normalization":
        layer = k.layers.Normalization()
        layer.adapt(x)
    else:
        layer = k.layers.BatchNormalization()
    model = stack(k, (4,), layer, k.layers.Dense(16, "relu"), k.layers.Dense(1))
    if scaler == "BatchNormalization":
        layer.set_weights([np.ones(4), np.zeros(4), x.mean(0), x.var(0)])
    target = np.float32(model(x) + random.normal(0, 0.1, (64, 1)))

    # Keras 3's own export turns the statistics of a Normalization into inputs.
    needs_saving = k is keras and scaler == "Normalization"
    path = (convert_saved_model if needs_saving else convert)(model, tmp_path / "model.onnx")
    trainer = quiet_trainer(path, taut.Adam(lr=1e-3, eps=1e-12))
    expected = keras_losses(model, x, target, k.optimizers.Adam(1e-3, epsilon=1e-12))
    np.testing.assert_allclose(losses_of(trainer, {"x": x, "target": target}), expected, 1e-2)

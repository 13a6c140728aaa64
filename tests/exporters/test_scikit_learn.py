"""Files from skl2onnx, against the pipelines that they came from."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from training import STEPS, count_trained, losses_of, quiet_trainer

import taut

TRANSFORMERS = {
    "standard": lambda: [StandardScaler()],
    "min-max": lambda: [MinMaxScaler()],
    "max-abs": lambda: [MaxAbsScaler()],
    "robust and pca": lambda: [RobustScaler(), PCA(3, whiten=True)],
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make", TRANSFORMERS.values(), ids=TRANSFORMERS)
def test_only_the_network_of_a_pipeline_is_trained(make, tmp_path):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(50_000, 10_000, (64, 4)))
    y = np.float32(np.sin(x[:, 0] / 10_000))
    settings = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": 0.1}
    network = MLPRegressor(hidden_layer_sizes=(8,), max_iter=5, random_state=0, **settings)
    pipeline = make_pipeline(*make(), network).fit(x, y)
    onnx.save(to_onnx(pipeline, x[:1]), tmp_path / "model.onnx")

    # scikit-learn's loss is half the mean squared error.
    trainer = quiet_trainer(tmp_path / "model.onnx", taut.SGD(lr=0.05))
    assert count_trained(trainer) == sum(w.size for w in network.coefs_ + network.intercepts_)
    expected = []
    for _ in range(STEPS):
        expected.append(np.mean((pipeline.predict(x) - y) ** 2))
        network.partial_fit(pipeline[:-1].transform(x), y)
    np.testing.assert_allclose(losses_of(trainer, {"X": x, "target": y[:, None]}), expected, 1e-3)

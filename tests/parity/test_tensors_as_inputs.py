"""A tensor arrives with the values that PyTorch shows, whatever its memory holds."""

import pytest
import torch

import taut
from text_models import build, f32

X = torch.tensor([1.0, -2.0, 3.0])
LAZY = {
    "imaginary part of a conjugate": lambda: torch.complex(X, X).conj().imag,
    "negative view": X._neg_view,
    "negative view of bfloat16": lambda: X.bfloat16()._neg_view(),
    "negative view with a gradient": lambda: X.clone().requires_grad_()._neg_view(),
    "zeros without memory": lambda: torch._efficientzerotensor(3),
}


def identity():
    return taut.Predictor(build("y = Identity(x)", {"x": f32([0, 0, 0])}, {"y": f32([0, 0, 0])}))


@pytest.mark.parametrize("kind", LAZY)
def test_what_pytorch_has_only_noted_is_carried_out(kind):
    tensor = LAZY[kind]()
    expected = (tensor + torch.zeros(3)).tolist()
    assert identity().run({"x": tensor})["y"].tolist() == expected
    assert taut.Dataset({"x": tensor}).load()["x"].tolist() == expected
    assert taut.Dataset({"x": [tensor, tensor[:1]]}).rows([0])["x"].tolist() == [expected]


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_tensor_that_wraps_others_is_refused():
    with pytest.raises(taut.InputError, match='"x" is not an array'):
        identity().run({"x": torch.masked.masked_tensor(X, X > 0)})

"""What it means to agree with PyTorch."""

import numpy as np


def assert_follows(losses, expected):
    """Rounding compounds from step to step, so the bound widens after the third."""
    assert len(losses) == len(expected) == 10
    np.testing.assert_allclose(losses[:3], expected[:3], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(losses[3:], expected[3:], rtol=2e-2, atol=1e-4)


def assert_same_weights(trainer, module, names):
    assert names
    state = module.state_dict()
    for name in names:
        np.testing.assert_allclose(
            trainer.weights[name], state[name].numpy(), rtol=1e-4, atol=1e-5, err_msg=name
        )


def torch_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()

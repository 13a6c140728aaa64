"""Exports a Paddle model into a folder and trains it, in a process without TensorFlow."""

import sys

import numpy as np
import paddle
import paddle2onnx
from paddle import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", paddle.rand([1, 3, 1, 1]))
        self.conv, self.norm = nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4)
        self.first, self.second = nn.Linear(36, 6), nn.Linear(6, 6)
        self.norms = nn.LayerList([nn.LayerNorm(6), nn.LayerNorm(6)])
        self.act, self.lstm = nn.PReLU(), nn.LSTM(6, 3)
        self.gain = self.create_parameter([6])

    def forward(self, x):
        h = nn.functional.hardswish(self.norm(self.conv((x + self.shift) * 2.0))).flatten(2)
        h = self.norms[1](self.second(self.act(self.norms[0](self.first(h)))))
        return self.lstm(h * self.gain + paddle.to_tensor([1.0, 0, -1, 0.5, 0.2, 0.1]))[0]


def main(folder, steps):
    paddle.seed(0)
    net, x, target = Net(), paddle.randn([5, 3, 8, 8]), paddle.randn([5, 4, 3])
    net.eval()
    spec = [paddle.static.InputSpec([None, 3, 8, 8], "float32", "x")]
    paddle.jit.save(net, f"{folder}/net", spec)
    for name, tool in {"plain": None, "optimised": "polygraphy"}.items():
        files = f"{folder}/net.json", f"{folder}/net.pdiparams", f"{folder}/{name}.onnx"
        paddle2onnx.export(*files, opset_version=17, optimize_tool=tool)

    net.lstm.train()  # It has no gradient otherwise.
    trained = [p for p in net.parameters() if not p.stop_gradient]
    optimizer, losses = paddle.optimizer.SGD(0.2, trained), []
    for _ in range(steps):
        loss = nn.functional.mse_loss(net(x), target)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    count = sum(int(p.size) for p in trained)
    np.savez(f"{folder}/run.npz", x=x.numpy(), target=target.numpy(), losses=losses, count=count)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

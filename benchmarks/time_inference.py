"""Taut or onnxruntime as a contender in inference.

python time_inference.py Taut|onnxruntime MODEL.onnx INPUTS.npz
"""

import os
import sys

import numpy as np
import onnxruntime

import taut
from sampling import Step, serve


def set_up(runtime: str, model: str, inputs_path: str) -> Step:
    inputs = dict(np.load(inputs_path))
    if runtime == "Taut":
        predictor = taut.Predictor(model)
        return lambda: float(next(iter(predictor.run(inputs).values())).flat[-1])
    options = onnxruntime.SessionOptions()
    # By default it would not count cores that are siblings.
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options)
    return lambda: float(session.run(None, inputs)[0].flat[-1])


if __name__ == "__main__":
    serve(lambda: set_up(*sys.argv[1:]))

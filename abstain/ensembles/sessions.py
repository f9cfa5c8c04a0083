"""Running a part of an ensemble in onnxruntime, which comes with the extra `onnx`."""

import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 5
_OPSET = 18
_OPENING = threading.Lock()


def has_onnxruntime() -> bool:
    return all(map(find_spec, ("onnx", "onnxruntime")))


class Session:
    """A graph that runs in its caller's thread. It is built on first use, and again in a copy.

    Args:
        write: adds the nodes to an empty GraphProto, and returns the names of its outputs. The
            input is named "inputs", and all are matrices of float32.
    """

    def __init__(self, write: Callable[[Any], list[str]]) -> None:
        self._write = write
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": None}

    def run(self, inputs: np.ndarray) -> list[np.ndarray]:
        with _OPENING:
            if self._session is None:
                self._session = self._open()
        return list(self._session.run(None, {"inputs": inputs}))

    def _open(self) -> Any:
        import onnxruntime
        from onnx import TensorProto, helper

        def matrix(name: str) -> Any:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])

        versions = [helper.make_opsetid(ML_DOMAIN, ML_OPSET), helper.make_opsetid("", _OPSET)]
        graph = helper.make_graph([], "member", [matrix("inputs")], [])
        model = helper.make_model_gen_version(graph, opset_imports=versions)
        model.graph.output.extend(map(matrix, self._write(model.graph)))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # errors only
        content = model.SerializeToString()
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

"""Forests as ONNX TreeEnsemble operators, which run several times faster than torch does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.forests import Forests

_OPERATOR = "TreeEnsemble"
_DOMAIN = "ai.onnx.ml"
_OPSET = 5
_FEW_ROWS = 256  # larger batches are sorted and split among threads
_SORTED_DEPTH = 16
_BUILD_LOCK = threading.Lock()


class CompiledForests(nn.Module):
    """Computes the output of `Forests` with onnxruntime, or with torch if that is not installed.

    onnxruntime comes with the extra `onnx`. Each fold has its own operator, so that its trees stay
    in the CPU cache. A leaf of the operator holds only one number, so the operator returns each
    tree's leaf index, and the class shares are looked up afterwards.

    Tracing is slow with long attribute lists. So an export writes empty operators, and `fill` adds
    the trees to them.
    """

    shares: Tensor

    def __init__(self, forests: Forests) -> None:
        super().__init__()
        # The tuple hides the forests from torch, so that their nodes are not exported as weights.
        self._held = (forests,)
        self.register_buffer("shares", forests.shares.float())
        self._session: Any = None
        self._compiles = all(map(find_spec, ("onnx", "onnxruntime")))
        self._folds = range(len(forests.roots))

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            leaves = (self._placeholder(inputs, fold).long() for fold in self._folds)
            shares = torch.stack([F.embedding(leaf, self.shares).mean(1) for leaf in leaves], 1)
        elif not (self._compiles and len(inputs)):
            return self._held[0](inputs)
        elif len(inputs) <= _FEW_ROWS:
            shares = self._run(inputs)
        else:
            order = self._path_order(inputs)
            threads = torch.get_num_threads()
            with ThreadPoolExecutor(threads) as pool:  # the operator's own threads mostly wait
                shares = torch.cat(list(pool.map(self._run, inputs[order].chunk(threads))))
            shares = torch.empty_like(shares).index_copy_(0, order, shares)
        return Forests.from_shares(shares)

    def fill(self, graph: Any) -> None:
        """Put the trees into this module's empty operators in an exported GraphProto."""
        folds = {(self._marker(fold),): fold for fold in self._folds}
        for node in graph.node:
            marker = tuple(attribute.i for attribute in node.attribute)
            if node.op_type == _OPERATOR and marker in folds:
                node.ClearField("attribute")
                self._add_trees(node, folds[marker])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_session": None}

    def _marker(self, fold: int) -> int:
        """Return the number by which `fill` recognises this fold's empty operator."""
        return 2 * fold + int(self._held[0].exact)

    def _placeholder(self, inputs: Tensor, fold: int) -> Tensor:
        marker: Any = {"n_targets": self._marker(fold)}
        name = f"{_DOMAIN}::{_OPERATOR}"
        size = (inputs.shape[0], self._held[0].trees)
        return torch.onnx.ops.symbolic(
            name, [inputs], marker, dtype=torch.float32, shape=size, version=_OPSET
        )

    def _path_order(self, inputs: Tensor) -> Tensor:
        """Order the rows by their path down the first tree, which helps CPU branch prediction."""
        forests = self._held[0]
        rows = inputs.numpy()
        feature = forests.feature.numpy()
        threshold = forests.threshold.numpy()
        child = forests.child.numpy()
        row_numbers = np.arange(len(rows))
        node = np.zeros(len(rows), np.int64)
        path = np.zeros(len(rows), np.int64)
        for _ in range(_SORTED_DEPTH):
            right = rows[row_numbers, feature[node]] > threshold[node]
            node = child[2 * node + right]
            path = 2 * path + right
        return torch.from_numpy(path.argsort())

    def _run(self, inputs: Tensor) -> Tensor:
        with _BUILD_LOCK:
            if self._session is None:
                self._session = self._build()
        leaves = np.stack(self._session.run(None, {"inputs": inputs.numpy()}), 1).astype(np.int32)
        means = F.embedding_bag(torch.from_numpy(leaves).flatten(0, 1), self.shares)
        return means.view(len(inputs), len(self._folds), -1)

    def _build(self) -> Any:
        import onnxruntime
        from onnx import TensorProto, helper

        names = ["inputs", *map(str, self._folds)]
        ports = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [None, None]) for x in names]
        nodes = [helper.make_node(_OPERATOR, names[:1], [x], domain=_DOMAIN) for x in names[1:]]
        versions = [helper.make_opsetid(_DOMAIN, _OPSET), helper.make_opsetid("", 18)]
        graph = helper.make_graph(nodes, "trees", ports[:1], ports[1:])
        model = helper.make_model_gen_version(graph, opset_imports=versions)
        for fold, node in enumerate(model.graph.node):
            self._add_trees(node, fold)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # errors only
        content = model.SerializeToString()
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def _add_trees(self, node: Any, fold: int) -> None:
        """Write a fold's trees into an ONNX node, which numbers branches and leaves separately."""
        from onnx import AttributeProto, helper, numpy_helper

        forests = self._held[0]
        start, stop = np.append(forests.roots[:, 0].numpy(), len(forests.feature))[fold : fold + 2]
        roots = forests.roots[fold].numpy() - start
        node_ids = np.arange(stop - start)
        children = forests.child.view(-1, 2).numpy()[start:stop] - start
        is_leaf = children[:, 0] == node_ids
        # A tree of one node needs a branch too, which leads to that same node as a leaf.
        branches = ~is_leaf | np.isin(node_ids, roots)
        leaf_number = is_leaf.cumsum() - 1
        branch_number = branches.cumsum() - 1
        left, right = children[branches].T
        numbers = np.where(is_leaf, leaf_number, branch_number)
        lists = {
            "tree_roots": branch_number[roots],
            "nodes_featureids": forests.feature.numpy()[start:stop][branches],
            "nodes_truenodeids": numbers[left],
            "nodes_trueleafs": is_leaf[left].astype(int),
            "nodes_falsenodeids": numbers[right],
            "nodes_falseleafs": is_leaf[right].astype(int),
            "leaf_targetids": roots.searchsorted(node_ids[is_leaf], "right") - 1,
        }
        tensors = {
            "nodes_modes": np.zeros(len(left), np.uint8),  # mode 0 compares with ≤
            "nodes_splits": forests.threshold.numpy()[start:stop][branches],
            "leaf_weights": (start + node_ids[is_leaf]).astype(np.float32),
        }
        node.attribute.append(helper.make_attribute("n_targets", forests.trees))
        for name, values in lists.items():  # `make_attribute` would check every value
            node.attribute.add(name=name, type=AttributeProto.INTS, ints=values.tolist())
        for name, values in tensors.items():
            node.attribute.append(helper.make_attribute(name, numpy_helper.from_array(values)))

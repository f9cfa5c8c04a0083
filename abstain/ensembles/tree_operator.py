"""Forests as ONNX TreeEnsemble operators, which run several times faster than torch does."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.bulk import is_bulk
from abstain.ensembles.forests import Forests
from abstain.ensembles.row_sets import RowSetForests
from abstain.ensembles.sessions import ML_DOMAIN, ML_OPSET, Session, has_onnxruntime

_OPERATOR = "TreeEnsemble"
_TREES_AT_ONCE = 5  # in an exported operator, so that they stay in the CPU cache


class CompiledForests(nn.Module):
    """Computes the output of `Forests`: by sets of rows for many rows, and else with onnxruntime.

    Without onnxruntime, torch walks the trees for a few rows. A leaf of the operator holds only one
    number, so the operator returns each tree's leaf index, and the class shares are looked up
    afterwards.

    Tracing is slow with long attribute lists. So an export writes an empty operator for each fold,
    and `fill` puts the trees in its place.
    """

    shares: Tensor

    def __init__(self, forests: Forests) -> None:
        super().__init__()
        # The tuple hides the forests from torch, so that their nodes are not exported as weights.
        self._held = (forests,)
        self.register_buffer("shares", forests.shares.float())
        self._session = Session(self._write) if has_onnxruntime() else None
        self._folds = range(len(forests.roots))

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            leaves = (self._placeholder(inputs, fold).long() for fold in self._folds)
            shares = torch.stack([F.embedding(leaf, self.shares).mean(1) for leaf in leaves], 1)
        elif is_bulk(inputs):
            shares = self._row_sets.mean_shares(inputs)
        elif self._session and inputs.is_cpu and len(inputs):
            nodes = np.stack(self._session.run(inputs.numpy()), 1).astype(np.int32)
            means = F.embedding_bag(torch.from_numpy(nodes).flatten(0, 1), self.shares)
            shares = means.view(len(inputs), len(self._folds), -1)
        else:
            return self._held[0](inputs)
        return Forests.from_shares(shares)

    def fill(self, graph: Any) -> None:
        """Put the trees in the place of this module's empty operators in an exported GraphProto."""
        folds = {(self._marker(fold),): fold for fold in self._folds}
        for position, node in reversed(list(enumerate(graph.node))):
            marker = tuple(attribute.i for attribute in node.attribute)
            if node.op_type == _OPERATOR and marker in folds:
                del graph.node[position]
                for replacement in reversed(self._replacements(node, folds[marker])):
                    graph.node.insert(position, replacement)

    @cached_property
    def _row_sets(self) -> RowSetForests:
        return RowSetForests(self._held[0])

    def _marker(self, fold: int) -> int:
        """Return the number by which `fill` recognises this fold's empty operator."""
        return 2 * fold + int(self._held[0].exact)

    def _placeholder(self, inputs: Tensor, fold: int) -> Tensor:
        marker: Any = {"n_targets": self._marker(fold)}
        name = f"{ML_DOMAIN}::{_OPERATOR}"
        size = (inputs.shape[0], self._held[0].trees)
        return torch.onnx.ops.symbolic(
            name, [inputs], marker, dtype=torch.float32, shape=size, version=ML_OPSET
        )

    def _replacements(self, placeholder: Any, fold: int) -> list[Any]:
        """Return an operator for every few of a fold's trees, and a node that joins them."""
        from onnx import helper

        trees = self._trees_of(fold)
        nodes = []
        for start in range(0, len(trees), _TREES_AT_ONCE):
            output = f"{placeholder.output[0]}_from_tree_{start}"
            nodes.append(helper.make_node(_OPERATOR, placeholder.input, [output], domain=ML_DOMAIN))
            self._add_trees(nodes[-1], trees[start : start + _TREES_AT_ONCE])
        outputs = [node.output[0] for node in nodes]
        return [*nodes, helper.make_node("Concat", outputs, placeholder.output, axis=1)]

    def _write(self, graph: Any) -> list[str]:
        """Write one operator for each fold into an ONNX graph."""
        outputs = [f"fold{fold}" for fold in self._folds]
        for fold, output in enumerate(outputs):
            ports = {"input": ["inputs"], "output": [output]}
            node = graph.node.add(op_type=_OPERATOR, domain=ML_DOMAIN, **ports)
            self._add_trees(node, self._trees_of(fold))
        return outputs

    def _trees_of(self, fold: int) -> range:
        count = self._held[0].trees
        return range(fold * count, (fold + 1) * count)

    def _add_trees(self, node: Any, trees: range) -> None:
        """Write some trees into an ONNX node, which numbers branches and leaves separately."""
        from onnx import AttributeProto, helper, numpy_helper

        forests = self._held[0]
        bounds = np.append(forests.roots.numpy(), len(forests.feature))
        start = bounds[trees.start]
        stop = bounds[trees.stop]
        roots = bounds[trees] - start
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
        node.attribute.append(helper.make_attribute("n_targets", len(trees)))
        for name, values in lists.items():  # `make_attribute` would check every value
            node.attribute.add(name=name, type=AttributeProto.INTS, ints=values.tolist())
        for name, values in tensors.items():
            node.attribute.append(helper.make_attribute(name, numpy_helper.from_array(values)))

"""Models of one operator, for comparing Troupe with ONNX Runtime."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cli
import numpy as np
import onnx
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Fed:
    """An input of the model. Any other array is a constant."""

    array: cli.Array


def normal(*shape: int, scale: float = 1) -> cli.Array:
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def x(*shape: int) -> Fed:
    return Fed(normal(*shape))


def positive(*shape: int) -> Fed:
    return Fed(np.abs(normal(*shape)) + np.float32(0.1))


def indices(below: int, *shape: int) -> Fed:
    return Fed(RANDOM.integers(below, size=shape))


def flags(*shape: int) -> Fed:
    return Fed(RANDOM.random(shape) < 0.5)


def floats(*values: float) -> cli.Array:
    return np.array(values, np.float32)


class OneNode:
    """Inputs are `Fed`, arrays, lists of int64, or None where one is omitted."""

    def __init__(
        self, op: str, *inputs: Any, outputs: int = 1, opset: int = 18, **attributes: Any
    ) -> None:
        self.op = op
        self.inputs = {f"in{i}": given for i, given in enumerate(inputs) if given is not None}
        self.feeds = {name: v.array for name, v in self.inputs.items() if isinstance(v, Fed)}
        self.opset = opset
        self.attributes = attributes
        names = ["" if given is None else f"in{i}" for i, given in enumerate(inputs)]
        self.node = helper.make_node(op, names, [f"out{i}" for i in range(outputs)], **attributes)

    def __str__(self) -> str:
        return " ".join([self.op, *(f"{k}={v}" for k, v in self.attributes.items())])

    def save(self, path: Path) -> Path:
        fed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(given), name)
            for name, given in self.inputs.items()
            if name not in self.feeds
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.node.output]
        graph = helper.make_graph([self.node], self.op, fed, outputs, constants)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)]), path
        )
        return path

"""How near a run comes to what the machine can do."""

from __future__ import annotations

import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cli
import numpy as np
import onnx
import onnxruntime

PRODUCTS = ("MatMul", "MatMulInteger", "Gemm", "Conv")


def peaks(threads: int, seconds: float) -> tuple[float, float]:
    """What the machine sustains now: GFLOP/s in fp32, and GB/s from main memory."""
    command = [str(cli.BINARY.with_name("troupe-peak-bench")), str(threads), str(seconds)]
    arithmetic, memory = subprocess.check_output(command).split()
    return float(arithmetic), float(memory)


@dataclass
class Work:
    operations: float = 0
    bytes: float = 0

    def share(self, milliseconds: float, arithmetic: float, memory: float) -> str:
        """Of whichever peak it is nearer to."""
        shares = {"arithmetic": self.operations / arithmetic, "memory": self.bytes / memory}
        limit = max(shares, key=shares.__getitem__)
        return f"{shares[limit] / milliseconds / 1e6:.0%} {limit}"


def suits_winograd(node: onnx.NodeProto, weight: list[int]) -> bool:
    """Whether tiles of 4 by 4 would take a quarter of its multiplications."""
    plain = all(
        set(np.ravel(onnx.helper.get_attribute_value(attribute))) == {1}
        for attribute in node.attribute
        if attribute.name in ("strides", "dilations", "group")
    )
    return node.op_type == "Conv" and weight[2:] == [3, 3] and plain


def count_work(model: Path, inputs: cli.Arrays) -> Work:
    """The products that the file asks for, with the bytes of their weights, inputs and outputs."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        arrays = [*inputs.values(), *session.run(None, inputs)]
        events = json.loads(Path(session.end_profiling()).read_text())
    work = Work(bytes=sum(getattr(array, "nbytes", 0) for array in arrays))
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    nodes = {node.name + "_kernel_time": node for node in graph.node}
    for event in events:
        node = nodes.get(event["name"])
        if node is None or node.op_type not in PRODUCTS:
            continue
        [first], [result] = (
            event["args"][side][0].values() for side in ("input_type_shape", "output_type_shape")
        )
        weight = weights.get(node.input[1], [0])
        depth = math.prod(weight[1:]) if node.op_type == "Conv" else first[-1]
        work.operations += (
            2 * math.prod(result) * depth / (4 if suits_winograd(node, weight) else 1)
        )
        work.bytes += math.prod(weight) * (1 if node.op_type == "MatMulInteger" else 4)
    return work

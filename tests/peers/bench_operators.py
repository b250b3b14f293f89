"""Times single operators against ONNX Runtime, on small and large tensors.

A time is that of a whole run of a model with one node, the median of the rounds' medians. A ratio
is ONNX Runtime's time over Troupe's.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cli
import numpy as np
import peer
from one_node import Fed, OneNode, flags, floats, indices, normal, positive, x
from onnx import TensorProto


def elementwise(n: int) -> Iterator[tuple[str, OneNode]]:
    shape = (n, 4 * n)
    for op in "Relu LeakyRelu Sigmoid Tanh Erf Exp Sin Neg Floor HardSwish Softplus".split():
        yield op, OneNode(op, x(*shape))
    for op in ("Sqrt", "Log"):
        yield op, OneNode(op, positive(*shape))
    for op in ("Add", "Mul", "Div", "Max", "Less", "Equal"):
        yield op, OneNode(op, x(*shape), positive(*shape))
    yield "Add, a row", OneNode("Add", x(*shape), x(4 * n))
    yield "Mul, a column", OneNode("Mul", x(*shape), x(n, 1))
    yield "Mul, rows of 4", OneNode("Mul", x(n * n, 4), x(4))
    yield "Add, int64", OneNode("Add", indices(99, *shape), indices(99, *shape))
    yield "Equal, int64", OneNode("Equal", indices(9, *shape), np.int64(0))
    yield "Pow, 2", OneNode("Pow", x(*shape), np.float32(2))
    yield "Pow, 1.5", OneNode("Pow", positive(*shape), np.float32(1.5))
    yield "Clip", OneNode("Clip", x(*shape), np.float32(0), np.float32(1))
    yield "Where", OneNode("Where", flags(*shape), x(*shape), x(*shape))
    yield "And", OneNode("And", flags(*shape), flags(*shape))
    yield "Not", OneNode("Not", flags(*shape))
    for source, target in [
        ("int64", "FLOAT"),
        ("uint8", "FLOAT"),
        ("float16", "FLOAT"),
        ("float32", "INT64"),
        ("float32", "FLOAT16"),
        ("int64", "BOOL"),
    ]:
        given = Fed(indices(99, *shape).array.astype(source))
        yield f"Cast, {source} to {target.lower()}", OneNode(
            "Cast", given, to=getattr(TensorProto, target)
        )


def along_axes(n: int) -> Iterator[tuple[str, OneNode]]:
    shape = (n, 4 * n)
    for axis in (1, 0):
        for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"):
            yield f"{op}, axis {axis}", OneNode(op, x(*shape), [axis])
        for op in ("ArgMax", "Softmax"):
            yield f"{op}, axis {axis}", OneNode(op, x(*shape), axis=axis)
        yield f"CumSum, axis {axis}", OneNode("CumSum", x(*shape), np.int64(axis))
        yield f"Concat, axis {axis}", OneNode("Concat", x(*shape), x(*shape), axis=axis)
        yield f"Split, axis {axis}", OneNode(
            "Split", x(*shape), axis=axis, num_outputs=2, outputs=2
        )
        yield f"Gather, axis {axis}", OneNode("Gather", x(*shape), indices(n, n), axis=axis)
    yield "ReduceSum, all", OneNode("ReduceSum", positive(*shape))
    yield "LogSoftmax", OneNode("LogSoftmax", x(*shape))
    yield "LayerNormalization", OneNode(
        "LayerNormalization", x(*shape), normal(4 * n), normal(4 * n)
    )
    yield "TopK", OneNode("TopK", x(*shape), [5], outputs=2)
    yield "GatherElements", OneNode("GatherElements", x(*shape), indices(n, *shape), axis=1)
    yield "GatherND", OneNode("GatherND", x(*shape), indices(n, 16 * n, 2))
    yield "ScatterND", OneNode(
        "ScatterND", x(*shape), np.arange(0, n, 2)[:, None], x(n // 2, 4 * n)
    )
    yield "NonZero", OneNode("NonZero", flags(*shape))
    yield "Trilu", OneNode("Trilu", x(*shape))
    yield "Transpose", OneNode("Transpose", x(*shape))
    yield "Transpose, heads", OneNode("Transpose", x(1, n, 8, n // 2), perm=[0, 2, 1, 3])
    yield "Slice", OneNode("Slice", x(*shape), [1, 1], [-1, -1])
    yield "Slice, step 2", OneNode("Slice", x(*shape), [0], [4 * n], [1], [2])
    yield "Expand", OneNode("Expand", x(n, 1), list(shape))
    yield "Tile", OneNode("Tile", x(n, n), [2, 2])
    yield "MatMul", OneNode("MatMul", x(n, n), x(n, n))
    yield "Gemm", OneNode("Gemm", x(n, n), normal(n, n), normal(n), transB=1)
    yield "Einsum", OneNode("Einsum", x(4, n, 32), x(4, n, 32), equation="bqd,bkd->bqk")


def images(n: int) -> Iterator[tuple[str, OneNode]]:
    c = side = max(n // 8, 4)
    shape = (1, c, 2 * side, 2 * side)
    yield "Conv", OneNode("Conv", x(*shape), normal(c, c, 3, 3), pads=[1] * 4)
    yield "ConvTranspose", OneNode(
        "ConvTranspose", x(1, c, side, side), normal(c, c, 4, 4), strides=[2, 2], pads=[1] * 4
    )
    for op in ("MaxPool", "AveragePool"):
        yield op, OneNode(op, x(*shape), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    yield "GlobalAveragePool", OneNode("GlobalAveragePool", x(*shape))
    yield "BatchNormalization", OneNode(
        "BatchNormalization", x(*shape), *(positive(c).array for _ in range(4))
    )
    yield "InstanceNormalization", OneNode("InstanceNormalization", x(*shape), normal(c), normal(c))
    yield "Pad", OneNode("Pad", x(*shape), [0, 0, 1, 1] * 2)
    yield "DepthToSpace", OneNode("DepthToSpace", x(*shape), blocksize=2)
    for mode in ("nearest", "linear", "cubic"):
        yield f"Resize, {mode}", OneNode(
            "Resize", x(1, c, side, side), None, floats(1, 1, 2, 2), mode=mode
        )
    yield "GridSample", OneNode("GridSample", x(1, c, side, side), x(1, side, side, 2))
    boxes = np.sort(np.abs(normal(16, 2, 2, scale=side)), axis=1).reshape(16, 4)
    yield "RoiAlign", OneNode(
        "RoiAlign",
        x(*shape),
        Fed(boxes),
        [0] * 16,
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    yield "NonMaxSuppression", OneNode(
        "NonMaxSuppression", x(1, 4 * n, 4), x(1, 8, 4 * n), [50], floats(0.5), floats(0.5)
    )


def sequences(n: int) -> Iterator[tuple[str, OneNode]]:
    width = max(n // 2, 16)
    for op, gates in (("LSTM", 4), ("GRU", 3)):
        for direction, count, batch in (
            ("forward", 1, 1),
            ("bidirectional", 2, 1),
            ("bidirectional", 2, 16),
        ):
            weights = [normal(count, gates * width, width, scale=width**-0.5) for _ in range(2)]
            bias = normal(count, 2 * gates * width)
            node = OneNode(
                op, x(32, batch, width), *weights, bias, hidden_size=width, direction=direction
            )
            yield f"{op}, {direction}, {batch} row(s)", node
    yield "STFT", OneNode("STFT", x(1, 64 * n, 1), np.int64(160), normal(400))


def ratio(node: OneNode, folder: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Returns Troupe's time in microseconds, and the ratio."""
    model = node.save(folder / "model.onnx")
    _, expected, run = peer.open_onnxruntime(str(model), node.feeds, options.threads)
    if not (gap := cli.difference(cli.run(model, node.feeds), expected)) <= cli.TOLERANCE:
        raise RuntimeError(f"{node} differs from ONNX Runtime by {gap}")
    settings = ("--threads", str(options.threads), "--seconds", str(options.seconds))
    ours, theirs = zip(
        *(
            (
                cli.report("bench", model, node.feeds, *settings)["p50_ms"],
                peer.median_ms(run, options.seconds),
            )
            for _ in range(options.rounds)
        ),
        strict=True,
    )
    return statistics.median(ours) * 1000, statistics.median(theirs) / statistics.median(ours)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench operators", description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only the rows that contain one of these")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of one turn")
    options = parser.parse_args()
    print("| Operator | Small, µs | ratio | Large, µs | ratio |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for family in (elementwise, along_axes, images, sequences):
            for (title, small), (_, large) in zip(family(8), family(384), strict=True):
                if any(part in title for part in options.only or [""]):
                    results = [ratio(node, Path(folder), options) for node in (small, large)]
                    print(
                        f"| {title} |", *(f"{us:.4g} | {r:.2f} |" for us, r in results), flush=True
                    )


if __name__ == "__main__":
    main()

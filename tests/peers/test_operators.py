"""The standard's operators against ONNX Runtime, beyond the sizes and settings of its own cases."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import cli
import numpy as np
import onnx
import onnxruntime
import pytest
from one_node import Fed, OneNode, flags, floats, indices, normal, positive, x


def test_the_cases_of_onnx_1_14() -> None:
    assert onnx.__version__.startswith("1.14.")
    data = Path(onnx.__file__).parent / "backend/test/data"
    subprocess.run([cli.BINARY.with_name("troupe-tests"), "[onnx-1.14]"], cwd=data, check=True)


def resizes() -> Iterator[OneNode]:
    mappings = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, mapping in product(("nearest", "linear", "cubic"), mappings):
        how: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": mapping}
        yield OneNode("Resize", x(2, 3, 9, 21), None, floats(1, 1, 2.5, 0.7), **how)
        yield OneNode("Resize", x(2, 3, 9, 21), None, None, [2, 3, 4, 42], **how)
    for mode in ("linear", "cubic"):
        yield OneNode("Resize", x(1, 2, 40, 30), None, None, [1, 2, 7, 45], mode=mode, antialias=1)
    yield OneNode("Resize", x(1, 2, 4, 5, 6), None, floats(1, 1, 2, 2, 2), mode="linear")
    for mode in ("nearest", "linear"):
        yield OneNode("Resize", x(1, 2, 9, 8), floats(1, 1, 0.6, 1.7), opset=10, mode=mode)
        yield OneNode("Upsample", x(1, 2, 5, 4), opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode=mode)


def recurrences() -> Iterator[OneNode]:
    for (op, gates), direction in product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
    ):
        d = 2 if direction == "bidirectional" else 1
        weights = [normal(d, gates * 21, size, scale=0.3) for size in (5, 21)]
        given = [
            x(7, 3, 5),
            *weights,
            normal(d, gates * 42),
            Fed(np.array([7, 2, 5], np.int32)),
            x(d, 3, 21),
        ]
        how: dict[str, Any] = {
            "hidden_size": 21,
            "direction": direction,
            "outputs": 3 if op == "LSTM" else 2,
        }
        yield OneNode(op, *given, **how)
        yield OneNode(op, *given[:3], clip=0.5, **how)
        if op == "GRU":
            yield OneNode(op, *given, linear_before_reset=1, **how)
        if op == "LSTM":
            yield OneNode(op, *given, x(d, 3, 21), normal(d, 63), input_forget=d - 1, **how)
            names = ["HardSigmoid", "Softsign", "Relu"] * d
            yield OneNode(
                op,
                *given,
                activations=names,
                activation_alpha=[0.3] * d,
                activation_beta=[0.4] * d,
                **how,
            )


def images() -> Iterator[OneNode]:
    settings: list[dict[str, Any]] = [
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"dilations": [2, 1], "group": 2},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [10, 13]},
    ]
    for how in settings:
        yield OneNode(
            "ConvTranspose",
            x(2, 4, 5, 6),
            normal(4, 3, 3, 4),
            normal(3 * how.get("group", 1)),
            **how,
        )
    yield OneNode("ConvTranspose", x(2, 4, 30), normal(4, 3, 8), strides=[4], pads=[2, 2])
    for mode, padding, corners in product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        # Unlike PyTorch, ONNX Runtime 1.15 moves a bicubic sample that lies outside.
        grid = normal(2, 4, 5, 2).clip(-0.7, 0.7) if mode == "bicubic" else normal(2, 4, 5, 2)
        yield OneNode(
            "GridSample",
            x(2, 3, 6, 7),
            Fed(grid),
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
    boxes = np.sort(normal(9, 2, 2, scale=6) + 6, axis=1).reshape(9, 4)
    for opset, mode, ratio in product((10, 16), ("avg", "max"), (0, 2)):
        yield OneNode(
            "RoiAlign",
            x(2, 3, 12, 14),
            Fed(boxes),
            indices(2, 9),
            opset=opset,
            mode=mode,
            sampling_ratio=ratio,
            output_height=3,
            output_width=2,
        )
    yield OneNode(
        "MaxRoiPool", x(2, 3, 12, 14), Fed(np.insert(boxes, 0, 1, axis=1)), pooled_shape=[3, 2]
    )
    for order in (0, 1):
        yield OneNode(
            "MaxPool",
            x(2, 3, 7, 8),
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 0, 1, 1],
            storage_order=order,
            outputs=2,
        )
    yield OneNode("LpPool", x(2, 3, 7, 8), kernel_shape=[3, 2], p=3)
    yield OneNode("GlobalLpPool", x(2, 3, 7, 8), p=3)
    yield OneNode("LRN", x(2, 7, 3, 4), size=5, alpha=0.1)
    yield OneNode("SpaceToDepth", x(2, 3, 6, 9), blocksize=3)
    for mode in ("DCR", "CRD"):
        yield OneNode("DepthToSpace", x(2, 18, 4, 5), blocksize=3, mode=mode)
    for center in (0, 1):
        yield OneNode(
            "NonMaxSuppression",
            positive(2, 200, 4),
            x(2, 3, 200),
            [20],
            floats(0.3),
            floats(0.1),
            center_point_box=center,
        )


def others() -> Iterator[OneNode]:
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,jk", (2, 3, 4), (4, 5)),
        ("ab,bc,cd->da", (2, 3), (3, 4), (4, 5)),
        ("iij,k->kj", (3, 3, 2), (4,)),
        ("i,j->ij", (3,), (4,)),
        ("...a,...a->...", (1, 3, 4), (2, 1, 4)),
    ]:
        yield OneNode("Einsum", *(x(*shape) for shape in shapes), equation=equation)
    for axis, largest in product((0, 1), (0, 1)):
        for k in (9, 37):
            yield OneNode("TopK", indices(30, 40, 300), [k], axis=axis, largest=largest, outputs=2)
    for is_sorted in (0, 1):
        yield OneNode("Unique", indices(2, 3, 20), axis=1, sorted=is_sorted, outputs=4)
    for length in (16, 21):
        yield OneNode("DFT", x(2, length, 3, 2), inverse=1)
        yield OneNode("STFT", x(2, 200, 1), np.int64(7), normal(length))
    for dtype in (np.float64, np.int32, np.int64):
        a, b = (Fed((normal(*shape) * 3000).astype(dtype)) for shape in ((2, 3, 9), (9, 4)))
        yield OneNode("MatMul", a, b)
    yield OneNode("NonZero", flags(3, 4, 5))
    yield OneNode("LpNormalization", x(3, 4, 5), axis=1, p=1)
    yield OneNode("ReduceLogSumExp", Fed(normal(3, 4, 5, scale=200)), [0, 2], keepdims=0)
    yield OneNode("Hardmax", x(3, 4, 5), opset=11)
    yield OneNode("Det", x(3, 7, 7))


@pytest.mark.parametrize("node", [*resizes(), *recurrences(), *images(), *others()], ids=str)
def test_it_matches_onnxruntime(node: OneNode, tmp_path: Path) -> None:
    model = node.save(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = dict(zip(node.node.output, session.run(None, node.feeds), strict=True))
    actual = cli.run(model, node.feeds)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype
        tolerance = 2e-5 if array.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(
            actual[name], array, atol=tolerance * np.abs(array).max(), rtol=0
        )

"""Files that ONNX Runtime's quantisers write, against ONNX Runtime."""

import cli
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import zoo
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from torch import nn

U8, S8 = QuantType.QUInt8, QuantType.QInt8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 10, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(
            nn.Conv2d(10, 70, 1),
            nn.ReLU6(),
            nn.Conv2d(70, 70, 3, 1, 1, groups=70),
            nn.LeakyReLU(),
            nn.Conv2d(70, 10, 3, 1, 2, dilation=2, groups=2),
        )
        self.head = nn.Linear(20, 7)

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([x + self.branch(x), x * torch.sigmoid(x)], 1)
        x = nn.functional.adaptive_avg_pool2d(nn.functional.avg_pool2d(x, 2), 1)
        return torch.softmax(self.head(x.flatten(1)), -1)


# Each has an input's shape. One layer has no later layers to magnify a difference in rounding.
LAYERS = {
    "linear": (lambda: nn.Linear(67, 130), (2, 9, 67)),
    "gemm": (lambda: nn.Linear(64, 33), (5, 64)),
    "conv": (lambda: nn.Sequential(nn.Conv2d(5, 21, 3, 2, 1), nn.ReLU()), (2, 5, 17, 12)),
    "conv1d": (lambda: nn.Conv1d(8, 12, 5, padding=2, groups=2), (2, 8, 30)),
    "depthwise": (lambda: nn.Conv2d(19, 19, 5, 2, 2, groups=19), (2, 19, 17, 20)),
}
NETWORKS = {**LAYERS, "block": (Block, (2, 3, 33, 40))}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.remaining = iter([inputs])

    def get_next(self):
        return next(self.remaining, None)


def export(name, folder):
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    x = torch.randn(shape) + 0.5
    torch.onnx.export(make().eval(), x, folder / "real.onnx", input_names=["x"], opset_version=13)
    return {"x": x.numpy()}


def peer_outputs(path, inputs, saved=None, signed=False):
    options = onnxruntime.SessionOptions()
    # It then never saturates, but without VNNI it has no such kernel for signed activations.
    options.add_session_config_entry("session.x64quantprecision", "0" if signed else "1")
    options.optimized_model_filepath = str(saved or "")
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def operators_run(path, inputs):
    report = cli.report("bench", path, inputs, "--per-node", "--seconds", "0.001")
    return {row["type"] for row in report["operators"]}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("types", [(U8, S8), (U8, U8), (S8, S8)], ids=["u8s8", "u8u8", "s8s8"])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
@pytest.mark.parametrize("name", NETWORKS)
def test_static(name, form, types, per_channel, tmp_path):
    inputs, path = export(name, tmp_path), tmp_path / "model.onnx"
    quantization.quantize_static(
        tmp_path / "real.onnx",
        path,
        Samples(inputs),
        form,
        per_channel=per_channel,
        activation_type=types[0],
        weight_type=types[1],
        optimize_model=False,
    )
    # The file that ONNX Runtime saves after its own optimisations must run too.
    signed = types[0] == S8 and form == QuantFormat.QOperator
    [theirs] = peer_outputs(path, inputs, tmp_path / "saved.onnx", signed).values()
    model = onnx.load(path)
    [scale] = [w for w in model.graph.initializer if w.name == model.graph.node[-1].input[1]]
    for file, flags in [(path, []), (path, ["--no-fuse"]), (tmp_path / "saved.onnx", [])]:
        [ours] = cli.run(file, inputs, *flags).values()
        steps = np.rint(np.abs(ours - theirs) / onnx.numpy_helper.to_array(scale))
        assert steps.max() <= 1
        assert name not in LAYERS or steps.mean() < 0.01
    assert not operators_run(path, inputs) & {"Linear", "PackedConv", "MatMul", "Conv"}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_dynamic(name, per_channel, tmp_path):
    inputs, path = export(name, tmp_path), tmp_path / "model.onnx"
    weights = S8 if name in ("linear", "gemm") else U8  # Its ConvInteger takes only uint8.
    quantization.quantize_dynamic(
        tmp_path / "real.onnx", path, per_channel=per_channel, weight_type=weights
    )
    theirs = peer_outputs(path, inputs, tmp_path / "saved.onnx")
    for file in (path, tmp_path / "saved.onnx"):
        assert cli.difference(cli.run(file, inputs), theirs) <= 1e-6
        assert operators_run(file, inputs) & {"IntegerLinear", "IntegerConv"}


def error(outputs, truth):
    return np.sqrt(sum(((outputs[name] - array) ** 2).mean() for name, array in truth.items()))


@pytest.mark.parametrize(
    ("name", "size"),
    [("minilm", (1, 128)), ("minilm", (8, 64)), ("minilm", (2, 512)), ("lstm-tagger", (4, 20))],
    ids=str,
)
def test_a_deep_model_is_as_near_to_float32_as_in_onnx_runtime(name, size, tmp_path):
    inputs, real, path = zoo.make_inputs(name, size), zoo.model_path(name), tmp_path / "model.onnx"
    if name == "minilm":
        path = zoo.model_path("minilm-int8")
    else:
        quantization.quantize_dynamic(real, path, per_channel=True, optimize_model=False)
    truth = peer_outputs(real, inputs)
    assert error(cli.run(path, inputs), truth) <= 1.05 * error(peer_outputs(path, inputs), truth)

"""Real exported models, against ONNX Runtime."""

import cli
import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
import pytest
import zoo

TEXT = [(1, 1), (1, 16), (3, 37), (1, 128), (8, 64), (2, 512)]
IMAGES = [(1, 224, 224), (3, 224, 224), (2, 97, 161), (1, 32, 32)]
SIZES = {
    "minilm": TEXT,
    "sst2": TEXT,
    "resnet18": IMAGES,
    "resnet50": IMAGES,
    "mobilenet": IMAGES,
    # At larger sizes ONNX Runtime differs from itself by more than the tolerance, with its
    # optimisations on and off, so test_quantized.py judges those against float32.
    "minilm-int8": TEXT[:4],
    "vit": [(2, 224, 224)],
    "bert": [(1, 128), (3, 37)],
    "gpt2/decoder_model": [(1, 1), (1, 37)],
    "whisper-tiny/encoder_model": [(1,)],
    "whisper-tiny/decoder_model": [(1, 1), (2, 9)],
    "lstm-tagger": [(1, 1), (1, 32), (5, 17)],
    "boosted-trees": [(1,), (1000,), (77,)],
    "sklearn-pipeline": [(1,), (1000,), (77,)],
    "long-chain": [(2,), (8,), (32,), (512,)],
    "deep-and-wide": [(1,), (8,), (20,)],
}
CASES = [(name, size) for name, sizes in SIZES.items() for size in sizes]


def peer_outputs(path, inputs):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize(("name", "size"), CASES, ids=str)
def test_outputs_match_and_the_arena_is_tight(name, size):
    path, inputs = zoo.model_path(name), zoo.make_inputs(name, size)
    gap = cli.difference(cli.run(path, inputs), peer_outputs(path, inputs))
    assert gap <= zoo.tolerance(name)
    plan = cli.report("plan", path, inputs)
    assert plan["arena_bytes"] <= 1.1 * plan["lower_bound_bytes"]


@pytest.mark.parametrize("name", SIZES)
def test_settings_change_no_bits_and_fusion_only_rounding(name):
    path, inputs = zoo.model_path(name), zoo.make_inputs(name, SIZES[name][:3][-1])
    usual = cli.run(path, inputs)
    for flags in (["--sequential", "--no-reuse"], ["--threads", "1"], ["--threads", "5"]):
        assert cli.difference(cli.run(path, inputs, *flags), usual) == 0
    assert cli.difference(cli.run(path, inputs, "--no-fuse"), usual) <= zoo.tolerance(name)


def test_external_data_gives_the_same_bits(tmp_path):
    path, inputs = zoo.model_path("minilm"), zoo.make_inputs("minilm", (2, 9))
    onnx.save(onnx.load(path), str(tmp_path / "model.onnx"), save_as_external_data=True)
    assert cli.difference(cli.run(tmp_path / "model.onnx", inputs), cli.run(path, inputs)) == 0


# PyTorch cannot export BERT before opset 9.
@pytest.mark.parametrize(
    ("kind", "opset"), [("image", n) for n in range(7, 20)] + [("text", n) for n in range(9, 20)]
)
def test_every_opset(kind, opset, tmp_path):
    import timm
    import torch
    import transformers

    torch.manual_seed(opset)
    if kind == "text":
        config = transformers.BertConfig(100, 32, 2, 4, 64, return_dict=False)
        network, example = transformers.BertModel(config), torch.randint(100, (2, 7))
    else:
        network, example = timm.create_model("resnet10t"), torch.randn(2, 3, 40, 40)
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        network.eval(), example, path, input_names=["x"], opset_version=min(opset, 17)
    )
    inputs = {"x": np.asarray(example)}
    # ONNX Runtime 1.15 lacks kernels of opset 19, so it gets the file before conversion.
    expected = peer_outputs(path, inputs)
    if opset > 17:
        onnx.save(onnx.version_converter.convert_version(onnx.load(path), opset), str(path))
    assert cli.difference(cli.run(path, inputs), expected) <= cli.TOLERANCE

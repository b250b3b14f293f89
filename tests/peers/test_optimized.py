"""Files that ONNX Runtime's and Optimum's optimisers write, against ONNX Runtime."""

import cli
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
import zoo
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from optimum.exporters.onnx import main_export
from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer
from test_quantized import operators_run, peer_outputs

SMALL = {"vocab_size": 100, "initializer_range": 0.2}
NETWORKS = {
    "bert": lambda: transformers.BertModel(
        transformers.BertConfig(100, 32, 2, 4, 64, initializer_range=0.2)
    ),
    "distilbert": lambda: transformers.DistilBertModel(
        transformers.DistilBertConfig(dim=32, n_layers=2, n_heads=4, hidden_dim=64, **SMALL)
    ),
    "gpt2": lambda: transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, **SMALL)
    ),
    "bart": lambda: transformers.BartForConditionalGeneration(
        transformers.BartConfig(100, 64, 1, 64, 4, 1, 64, 4, d_model=32, init_std=0.2)
    ),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(100, 32, 8, 64, 1, 1, 4, decoder_start_token_id=0)
    ),
}
TASKS = {"gpt2": "text-generation", "bart": "text2text-generation", "t5": "text2text-generation"}


def export(name, folder):
    torch.manual_seed(0)
    network = NETWORKS[name]()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # Biases start as zeros.
    network.save_pretrained(folder / "source")
    task = TASKS.get(name, "feature-extraction")
    main_export(str(folder / "source"), folder, task, framework="pt", do_validation=False)
    return sorted(folder.glob("*.onnx"))


def inputs_for(path):
    random = np.random.default_rng(0)
    mask = (np.arange(9) < np.array([[9], [4], [1]])).astype(np.int64)
    inputs = {}
    for port in onnx.load(path).graph.input:
        if port.name == "encoder_hidden_states":
            inputs[port.name] = random.normal(size=(3, 9, 32)).astype(np.float32)
        else:
            array = mask if "mask" in port.name else random.integers(0, 100, (3, 9))
            kind = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            inputs[port.name] = (array % 2 if "type" in port.name else array).astype(kind)
    return inputs


def check(path, inputs, expected_types, tolerance=cli.TOLERANCE):
    assert set(expected_types) <= {node.op_type for node in onnx.load(path).graph.node}
    theirs = peer_outputs(path, inputs)
    for flags in ([], ["--no-fuse"]):
        assert cli.difference(cli.run(path, inputs, *flags), theirs) <= tolerance


@pytest.mark.parametrize("name", NETWORKS)
def test_optimum(name, tmp_path):
    files = [path.name for path in export(name, tmp_path)]
    if name == "bart":
        files = ["encoder_model.onnx"]  # The optimiser loses outputs of its decoder.
    optimizer = ORTOptimizer.from_pretrained(tmp_path, file_names=files)
    optimizer.optimize(AutoOptimizationConfig.O3(), tmp_path / "fast")
    paths = list((tmp_path / "fast").glob("*.onnx"))
    assert len(paths) == len(files)
    for path in paths:
        norm = "SimplifiedLayerNormalization" if name == "t5" else "SkipLayerNormalization"
        check(path, inputs_for(path), [norm])
        assert "Attention" in operators_run(path, inputs_for(path))


@pytest.mark.parametrize("name", ["bert", "distilbert"])
def test_the_transformer_optimizer_and_then_the_quantizer(name, tmp_path):
    [source], fast, small = export(name, tmp_path), tmp_path / "fast.onnx", tmp_path / "small.onnx"
    optimize_model(str(source), "bert", 4, 32).save_model_to_file(str(fast))
    check(fast, inputs_for(fast), ["Attention", "EmbedLayerNormalization", "BiasGelu"])
    assert operators_run(fast, inputs_for(fast)) & {"MatMul", "Softmax", "Transpose"} == set()
    options = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(fast, small, optimize_model=False, extra_options=options)
    check(small, inputs_for(small), ["QAttention"], zoo.tolerance("int8"))


@pytest.mark.parametrize(
    ("name", "size", "types"),
    [
        ("minilm", (2, 9), ["FusedMatMul", "Gelu"]),
        ("resnet18", (1, 64, 64), ["FusedConv"]),
        ("mobilenet", (1, 64, 64), ["FusedConv"]),
    ],
)
def test_what_a_session_saves(name, size, types, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    onnxruntime.InferenceSession(str(zoo.model_path(name)), options)
    check(tmp_path / "model.onnx", zoo.make_inputs(name, size), types)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def int32(values):
    return np.array(values, np.int32)


X, PAST, FLAGS = normal(2, 3, 8), normal(2, 2, 2, 2, 4), int32([[1, 0, 1], [1, 1, 0]])
PROJECT, HEADS = [X, normal(8, 24), normal(24)], {"num_heads": 2}
KEYS, CACHE = [normal(2, 5, 8), -normal(2, 5, 8)], [normal(2, 2, 5, 4), -normal(2, 2, 5, 4)]


@pytest.mark.parametrize(
    ("kind", "arrays", "outputs", "attributes"),
    [
        ("Attention", [*PROJECT, int32([3, 1])], 1, HEADS),
        ("Attention", [*PROJECT, int32([3, 2, 1, 0])], 1, {**HEADS, "scale": 0.1}),
        ("Attention", [*PROJECT, FLAGS, None, normal(2, 2, 3, 3)], 1, HEADS),
        ("Attention", [*PROJECT, FLAGS[:, None] | FLAGS[..., None]], 1, HEADS),
        ("Attention", [*PROJECT, None, PAST], 2, {**HEADS, "unidirectional": 1}),
        ("Attention", PROJECT, 1, {**HEADS, "qkv_hidden_sizes": [6, 6, 12]}),
        ("FusedMatMul", [X, normal(2, 5, 3)], 1, {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, normal(3, 8, 4)], 1, {"transBatchA": 1}),
        ("FusedGemm", [X[0], X[1]], 1, {"transB": 1, "activation": "Tanh"}),
        ("QuickGelu", [X], 1, {"alpha": 1.5}),
        ("Gelu", [X], 1, {}),
        ("CDist", [X[0], normal(20, 8)], 1, {"metric": "euclidean"}),
    ],
)
def test_rarer_forms(kind, arrays, outputs, attributes, tmp_path):
    check(*save_node(kind, arrays, outputs, attributes, tmp_path), [kind])


def split_heads(x):
    return torch.tensor(x).unflatten(2, (2, 4)).transpose(1, 2)


@pytest.mark.parametrize("keys", ["given", "split", "appended"])
def test_multi_head_attention(keys, tmp_path):
    """Against PyTorch, as ONNX Runtime 1.15 disagrees here with its own later releases."""
    q, (k, v), seen = split_heads(X), map(torch.tensor, CACHE), None
    if keys == "given":
        bias = normal(24)
        arrays = [X, *KEYS, bias, int32([5, 2])]
        q, k, v = (split_heads(x + b) for x, b in zip(arrays[:3], np.split(bias, 3), strict=True))
        seen = torch.arange(5) < torch.tensor([5, 2]).reshape(2, 1, 1, 1)
    elif keys == "split":
        arrays = [X, *CACHE]
    else:
        arrays = [X, -X, X, None, None, None, *CACHE]
        k, v = torch.cat([k, -q], 2), torch.cat([v, q], 2)
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)
    ours = cli.run(*save_node("MultiHeadAttention", arrays, 3, HEADS, tmp_path))
    assert cli.difference(ours, {"y0": y.numpy(), "y1": k.numpy(), "y2": v.numpy()}) <= 1e-6


def save_node(kind, arrays, outputs, attributes, tmp_path):
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    inputs = {name: array for name, array in zip(names, arrays, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, domain="com.microsoft", **attributes)],
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), str(tmp_path / "model.onnx"))
    return tmp_path / "model.onnx", inputs

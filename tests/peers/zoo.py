"""The models that Troupe is compared on, exported once into a cache outside the repository."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cli
import dlrm
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CACHE = Path(os.environ.get("TROUPE_CACHE", Path.home() / ".cache" / "troupe"))


def export_transformer(name: str, task: str, folder: Path) -> None:
    optimum = Path(sys.executable).with_name("optimum-cli")
    command = ["export", "onnx", "--framework", "pt", "--task", task, "-m", name, str(folder)]
    subprocess.run([str(optimum), *command], check=True, stdout=sys.stderr)


def export_timm(name: str, folder: Path) -> None:
    import timm
    import torch

    torch.onnx.export(
        timm.create_model(name, pretrained=True).eval(),
        torch.zeros(1, 3, 224, 224),
        str(folder / "model.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
    )


def save_graph(
    folder: Path,
    nodes: list[onnx.NodeProto],
    inputs: dict[str, list[int | str]],
    output: list[int | str],
    weights: cli.Arrays,
) -> None:
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, dims) for n, dims in inputs.items()],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, output)],
        [numpy_helper.from_array(w.astype(np.float32), n) for n, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, str(folder / "model.onnx"))


def build_long_chain(folder: Path) -> None:
    nodes = []
    for left, right, result in ["abd", "ace", "edf", "ffg", ("g", "c", "output")]:
        nodes.append(helper.make_node("Mul", [left, right], [left + right]))
        nodes.append(helper.make_node("Relu", [left + right], [result]))
    save_graph(folder, nodes, {name: ["n", "n"] for name in "abc"}, ["n", "n"], {})


def build_deep_and_wide(folder: Path) -> None:
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Add", ["wide", "mu"], ["shifted"]),
        helper.make_node("Mul", ["shifted", "sigma"], ["scaled"]),
        helper.make_node("Clip", ["scaled", "low", "high"], ["w"]),
        helper.make_node("Transpose", ["user"], ["user_t"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["ad", "user_t"], ["product"]),
        helper.make_node("Flatten", ["product"], ["dp"]),
        helper.make_node("Concat", ["dp", "w"], ["features"], axis=1),
        helper.make_node("Gemm", ["features", "weight", "bias"], ["logit"], transB=1),
        helper.make_node("Sigmoid", ["logit"], ["output"]),
    ]
    weights = {
        "mu": random.normal(size=(1, 50)),
        "sigma": random.normal(size=(1, 50)),
        "low": np.array(0),
        "high": np.array(10),
        "weight": random.normal(size=(1, 51)) / 7,
        "bias": random.normal(size=1),
    }
    inputs: dict[str, list[int | str]] = {
        "ad": ["batch", 1, 32],
        "user": ["batch", 1, 32],
        "wide": ["batch", 50],
    }
    save_graph(folder, nodes, inputs, ["batch", 1], weights)


def download_int8_minilm(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    shutil.copyfile(source, folder / "model.onnx")


def build_lstm_tagger(folder: Path) -> None:
    import torch

    class Tagger(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = torch.nn.Embedding(20000, 128)
            self.lstm = torch.nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
            self.score = torch.nn.Linear(512, 17)

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            return torch.log_softmax(self.score(self.lstm(self.embed(tokens))[0]), -1)

    torch.manual_seed(0)
    torch.onnx.export(
        Tagger().eval(),
        torch.zeros(1, 8, dtype=torch.int64),
        str(folder / "model.onnx"),
        input_names=["input_ids"],
        output_names=["tags"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in ("input_ids", "tags")},
    )


def table(rows: int, seed: int) -> tuple[cli.Array, cli.Array]:
    """Rows of 30 features, a few of them missing, and a noisy class that depends on most."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 30)).astype(np.float32)
    signal = (x[:, :10] * x[:, 10:20]).sum(1) + np.sin(2 * x[:, 20:]).sum(1)
    x[random.random(x.shape) < 0.02] = np.nan
    return x, (signal + random.normal(size=rows) > 0).astype(np.int64)


def build_boosted_trees(folder: Path) -> None:
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    trees = xgboost.XGBClassifier(n_estimators=500, max_depth=6, tree_method="hist", n_jobs=1)
    ports = [("features", FloatTensorType([None, 30]))]
    model = onnxmltools.convert_xgboost(trees.fit(*table(20000, 0)), initial_types=ports)
    onnx.save(model, str(folder / "model.onnx"))


def build_sklearn_pipeline(folder: Path) -> None:
    import skl2onnx
    from sklearn import decomposition, ensemble, impute, linear_model, pipeline, preprocessing

    members = [
        ("linear", linear_model.LogisticRegression()),
        ("forest", ensemble.RandomForestClassifier(50, max_depth=10, random_state=0)),
    ]
    steps = pipeline.make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        decomposition.PCA(20, svd_solver="full"),
        ensemble.VotingClassifier(members, voting="soft", flatten_transform=False),
    )
    x, y = table(3000, 0)
    model = skl2onnx.to_onnx(steps.fit(x, y), x[:1], options={"zipmap": False})
    onnx.save(model, str(folder / "model.onnx"))


TRANSFORMERS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
    "sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
    "rerank": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "detr": ("facebook/detr-resnet-50", "object-detection"),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "resnet-18": ("microsoft/resnet-18", "image-classification"),
    "resnet-50": ("microsoft/resnet-50", "image-classification"),
    "mnli": ("facebook/bart-large-mnli", "text-classification"),
    "bert": ("google-bert/bert-base-uncased", "feature-extraction"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "gpt2": ("openai-community/gpt2", "text-generation"),
    "t5-small": ("google-t5/t5-small", "text2text-generation-with-past"),
    "flan-t5-small": ("google/flan-t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
MAKERS: dict[str, Callable[[Path], None]] = {
    "long-chain": build_long_chain,
    "deep-and-wide": build_deep_and_wide,
    "dlrm": dlrm.export,
    "minilm-int8": download_int8_minilm,
    "lstm-tagger": build_lstm_tagger,
    "boosted-trees": build_boosted_trees,
    "sklearn-pipeline": build_sklearn_pipeline,
    "resnet18": partial(export_timm, "resnet18.a1_in1k"),
    "resnet50": partial(export_timm, "resnet50.a1_in1k"),
    "mobilenet": partial(export_timm, "mobilenetv2_100.ra_in1k"),
    **{name: partial(export_transformer, *source) for name, source in TRANSFORMERS.items()},
}


CLASSICAL = ("boosted-trees", "sklearn-pipeline")


def tolerance(name: str) -> float:
    """How far two engines' outputs may differ, as `cli.difference` measures it.

    In an int8 model, a last-bit difference before a rounding becomes a whole step after it, and
    later layers magnify that. test_quantized.py holds such models to bounds of their own.
    """
    return 0.1 if name.endswith("int8") else cli.TOLERANCE


def model_path(name: str) -> Path:
    """Returns the model's ONNX file, making it first if the cache lacks it.

    Where an export has several files, "whisper-tiny/encoder_model" names one.
    """
    name, _, stem = name.partition("/")
    folder = CACHE / "models" / name
    if not folder.exists():
        unfinished = folder.with_name(name + ".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        MAKERS[name](unfinished)
        unfinished.rename(folder)
    return folder / f"{stem or 'model'}.onnx"


def make_inputs(name: str, size: tuple[int, ...]) -> cli.Arrays:
    """Seeded inputs. `size` is (n,), (batch,), (batch, tokens) or (batch, height, width)."""
    random = np.random.default_rng(1)

    def normal(*shape: int) -> cli.Array:
        return random.normal(size=shape).astype(np.float32)

    batch = size[0]
    if name == "long-chain":
        return {key: normal(batch, batch) for key in "abc"}
    if name == "deep-and-wide":
        return {"ad": normal(batch, 1, 32), "user": normal(batch, 1, 32), "wide": normal(batch, 50)}
    if name == "dlrm":
        return dlrm.make_inputs(batch)
    if name in CLASSICAL:
        return {"features" if name == "boosted-trees" else "X": table(batch, 1)[0]}
    if name.startswith(("resnet", "mobilenet", "vit")):
        return {"pixel_values" if name == "vit" else "image": normal(batch, 3, *size[1:])}
    if name == "whisper-tiny/encoder_model":
        return {"input_features": normal(batch, 80, 3000)}
    if name == "whisper-tiny/decoder_model":
        heard = normal(batch, 1500, 384)
        return {"input_ids": random.integers(1000, 20000, size), "encoder_hidden_states": heard}
    if name == "lstm-tagger":
        return {"input_ids": random.integers(0, 20000, size)}
    # The first row is full, and the others are padded as a tokenizer would pad them.
    lengths = np.append(size[1], random.integers(1, size[1] + 1, batch - 1))
    mask = (np.arange(size[1]) < lengths[:, None]).astype(np.int64)
    inputs = {"input_ids": random.integers(1000, 20000, size) * mask, "attention_mask": mask}
    if name.startswith(("minilm", "bert")):
        inputs["token_type_ids"] = np.zeros_like(mask)
    return inputs

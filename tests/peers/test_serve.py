"""Triton's and OpenAI's own clients drive troupe-serve, and ONNX Runtime checks the answers."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cli
import examples
import numpy as np
import onnx
import onnxruntime
import openai
import pytest
import serving
import skl2onnx
import tokenizers
import tritonclient.http as triton
import zoo
from onnx import helper
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from sentences import sentences
from sklearn.datasets import load_iris, load_sample_image
from sklearn.linear_model import LogisticRegression
from torchvision.models import ResNet18_Weights
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ECHOED = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "object",
]
CLASSIFY = """
inputs: {{photo: "bytes[batch]"}}
steps:
  pixels: {{image: imagenet, in: photo}}
  net: {{model: "{0}", in: pixels}}
outputs: {{logits: net}}
"""


def save_echo(folder: Path, dtype: str) -> None:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, kind, ["n", "m"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "echo", [x], [y])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]),
        str(folder / f"{dtype}.onnx"),
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[serving.Server]:
    folder = tmp_path_factory.mktemp("models")
    for dtype in ECHOED:
        save_echo(folder, dtype)
    parts = tmp_path_factory.mktemp("examples")
    embedder = examples.install(parts, "embed.yaml", "minilm", "rerank")
    (folder / "classify.yaml").write_text(CLASSIFY.format(zoo.model_path("resnet18")))
    for name in ("resnet18", "minilm-int8"):
        (folder / name / "3").mkdir(parents=True)
        (folder / name / "3/model.onnx").symlink_to(zoo.model_path(name))
    with serving.troupe_serve(
        folder, embedder, parts / "rerank.yaml", "--allow-control"
    ) as running:
        yield running


@pytest.fixture
def client(server: serving.Server) -> Iterator[triton.InferenceServerClient]:
    with triton.InferenceServerClient(server.address, concurrency=8) as made:
        yield made


def wrap(arrays: cli.Arrays, binary: bool = True) -> list[triton.InferInput]:
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    return inputs


def ask(server: serving.Server, path: str, body: Any) -> Any:
    with serving.Connection(server) as connection:
        return json.loads(connection.ask(serving.post(path, body)))


def embed(server: serving.Server, **arguments: Any) -> Any:
    arguments = {"model": "embed", **arguments}
    return openai.Embedding.create(
        api_base=f"http://{server.address}/v1", api_key="unused", **arguments
    )


def test_metadata_and_control(client: triton.InferenceServerClient) -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["name"] == "troupe"
    assert client.get_model_metadata("resnet18", "3")["inputs"][0]["shape"] == [-1, 3, -1, -1]
    # To Triton, a model whose input has only the batch axis is not a batched one.
    assert client.get_model_config("embed")["output"] == [
        {"name": "embedding", "data_type": "TYPE_FP32", "dims": [-1, 384]}
    ]
    client.unload_model("uint8")
    assert not client.is_model_ready("uint8")
    assert {
        item["name"] for item in client.get_model_repository_index() if item["state"] != "READY"
    } == {"uint8"}
    with pytest.raises(InferenceServerException, match="own files"):
        client.load_model("uint8", config="{}", files={"file:1/model.onnx": b"x"})
    client.load_model("uint8")
    assert client.is_model_ready("uint8", "1")
    assert client.update_trace_settings(settings={"trace_rate": "50"})["trace_rate"] == "50"
    client.update_trace_settings(settings={"trace_level": ["OFF"]})
    assert client.get_trace_settings()["trace_level"] == ["OFF"]


@pytest.mark.parametrize("dtype", ECHOED)
@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0), (700, 9)])
@pytest.mark.parametrize("binary", [True, False])
def test_tensors_come_back(
    client: triton.InferenceServerClient, dtype: str, shape: tuple[int, int], binary: bool
) -> None:
    random = np.random.default_rng(0)
    if dtype == "object":
        x = random.choice(np.array(["", "naïve", '"\n', "東京"], object), shape)
    elif dtype.startswith("float"):
        x = random.choice(np.append(random.normal(size=99), [np.nan, -np.inf]), shape).astype(dtype)
    else:
        x = random.integers(-(2**63), 2**63, shape).astype(dtype)
    outputs = [triton.InferRequestedOutput("y", binary_data=binary)]
    result = client.infer(dtype, wrap({"x": x}, binary), outputs=outputs, request_id="7")
    y = result.as_numpy("y")
    if dtype == "object" and binary and y.size:
        y = np.vectorize(bytes.decode, otypes=[object])(y)
    assert result.get_response()["id"] == "7" and y.shape == shape
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
def test_a_real_model_agrees(client: triton.InferenceServerClient, packing: str | None) -> None:
    inputs = zoo.make_inputs("resnet18", (2, 96, 96))
    result = client.infer(
        "resnet18",
        wrap(inputs),
        request_compression_algorithm=packing,
        response_compression_algorithm=packing,
    )
    expected = onnxruntime.InferenceSession(str(zoo.model_path("resnet18"))).run(None, inputs)[0]
    assert cli.difference({"": result.as_numpy("logits")}, {"": expected}) < cli.TOLERANCE


def test_images_are_classified(
    server: serving.Server, client: triton.InferenceServerClient
) -> None:
    files = []
    for kind in ("jpeg", "png"):
        Image.fromarray(load_sample_image("flower.jpg")).save(stream := io.BytesIO(), kind)
        files.append(stream.getvalue())
    outputs = [triton.InferRequestedOutput("logits", class_count=3)]
    best = client.infer(
        "classify", wrap({"photo": np.array(files, object)}), outputs=outputs
    ).as_numpy("logits")
    pixels = ResNet18_Weights.IMAGENET1K_V1.transforms()(Image.open(io.BytesIO(files[1])))[
        None
    ].numpy()
    session = onnxruntime.InferenceSession(str(zoo.model_path("resnet18")))
    expected = np.argsort(-session.run(None, {"image": pixels})[0][0])[:3]
    assert best.shape == (2, 3)
    assert [int(item.split(b":")[1]) for item in best[1]] == list(expected)
    as_text = np.array([base64.encodebytes(file).decode() for file in files], object)
    again = client.infer("classify", wrap({"photo": as_text}, binary=False), outputs=outputs)
    np.testing.assert_array_equal(again.as_numpy("logits"), best)
    with pytest.raises(InferenceServerException, match="row 1"):
        client.infer("classify", wrap({"photo": np.array([files[0], b"text"], object)}))


def test_classes_have_the_models_own_names(tmp_path: Path) -> None:
    iris = load_iris()
    x = iris.data.astype(np.float32)
    model = LogisticRegression(max_iter=500).fit(x, iris.target_names[iris.target])
    onnx.save(skl2onnx.to_onnx(model, x[:1]), str(tmp_path / "iris.onnx"))
    with serving.troupe_serve(tmp_path) as server, triton.InferenceServerClient(
        server.address
    ) as client:
        scores = client.get_model_metadata("iris")["outputs"][1]
        outputs = [triton.InferRequestedOutput(scores["name"], class_count=1)]
        best = client.infer("iris", wrap({"X": x}), outputs=outputs).as_numpy(scores["name"])
    assert scores["parameters"]["classes"] == list(iris.target_names)
    assert [row[0].decode().split(":")[2] for row in best] == list(model.predict(x))


def test_dynamic_quantisation_is_not_merged(client: triton.InferenceServerClient) -> None:
    batch = zoo.make_inputs("minilm-int8", (8, 24))
    rows = [wrap({name: array[i : i + 1] for name, array in batch.items()}) for i in range(8)]
    together = [call.get_result() for call in [client.async_infer("minilm-int8", r) for r in rows]]
    for row, result in zip(rows, together, strict=True):
        alone = client.infer("minilm-int8", row).as_numpy("last_hidden_state")
        np.testing.assert_array_equal(result.as_numpy("last_hidden_state"), alone)
    assert client.get_inference_statistics("minilm-int8")["model_stats"][0]["execution_count"] == 16


@pytest.mark.parametrize("encoding", [None, "float"])
def test_openai_embeddings(server: serving.Server, encoding: str | None) -> None:
    texts = [*sentences(70), "", "東京 🙂"]
    data = embed(server, input=texts, **({"encoding_format": encoding} if encoding else {})).data
    assert [item.index for item in data] == list(range(len(texts)))
    reference = serving.ort_embedder(1)
    expected = [reference([text])[0] for text in texts]
    np.testing.assert_allclose([item.embedding for item in data], expected, atol=1e-5)
    assert embed(server, input=[]).data == []


def test_openai_errors(server: serving.Server) -> None:
    with pytest.raises(openai.error.InvalidRequestError, match="token ids"):
        embed(server, input=[[1, 2]])
    with pytest.raises(openai.error.InvalidRequestError, match="there is no model"):
        embed(server, input="a", model="text-embedding-ada-002")
    with pytest.raises(openai.error.InvalidRequestError, match="does not have one input"):
        embed(server, input="a", model="resnet18")


def test_merged_sentences_get_their_own_answers(server: serving.Server) -> None:
    texts = sentences(96)
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda text: ask(server, "/v1/embeddings", {"input": text}), texts))
    reference = serving.ort_embedder(1)
    np.testing.assert_allclose(
        [result["data"][0]["embedding"] for result in results],
        [reference([text])[0] for text in texts],
        atol=1e-5,
    )


def test_rerank(server: serving.Server) -> None:
    query, documents = "What makes a computer slow?", sentences(40)
    model = zoo.model_path("rerank")
    tokenizer = tokenizers.Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    session = onnxruntime.InferenceSession(str(model))
    scores = []
    for row in tokenizer.encode_batch([(query, document) for document in documents]):
        inputs = {
            "input_ids": row.ids,
            "attention_mask": row.attention_mask,
            "token_type_ids": row.type_ids,
        }
        scores.append(session.run(None, {k: np.array([v]) for k, v in inputs.items()})[0].item())
    body = {"query": query, "documents": documents, "top_n": 5, "return_documents": True}
    results = ask(server, "/v1/rerank", body)["results"]
    best = np.argsort(scores)[::-1][:5]
    assert [item["document"]["text"] for item in results] == [documents[i] for i in best]
    np.testing.assert_allclose(
        [item["relevance_score"] for item in results],
        1 / (1 + np.exp(-np.take(scores, best))),
        rtol=1e-3,
    )


def test_ten_thousand_passages_block_nobody(
    server: serving.Server, client: triton.InferenceServerClient
) -> None:
    texts = [text[:40] for text in sentences(2000) * 5]
    before = most = server.resident_bytes()
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(embed, server, input=texts)
        with pytest.raises(InferenceServerException, match="timed out|deadline"):
            client.infer("embed", wrap({"text": np.array(texts, object)}), timeout=20_000)
        answered = 0
        while not large.done():
            embed(server, input="Meanwhile.")
            most = max(most, server.resident_bytes())
            answered += 1
    assert answered > 50
    assert most - before < 200 << 20
    vectors = [item.embedding for item in large.result().data]
    np.testing.assert_allclose(vectors[::500], serving.ort_embedder(1)(texts[::500]), atol=1e-5)


def test_prometheus_reads_the_metrics(server: serving.Server) -> None:
    embed(server, input="Once.")
    with serving.Connection(server) as connection:
        text = connection.ask(b"GET /metrics HTTP/1.1\r\n\r\n").decode()
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert families["troupe_weight_bytes"].samples[0].value > 1e8
    for name in ("troupe_request_seconds", "troupe_queue_seconds", "troupe_batch_rows"):
        counts = [
            s.value
            for s in families[name].samples
            if s.labels["model"] == "embed" and "le" in s.labels
        ]
        assert families[name].type == "histogram" and counts == sorted(counts) and counts[-1] > 0

"""Each example pipeline, against the Python that it stands for."""

import json

import cli
import examples
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
import zoo
from PIL import Image
from sentence_transformers import SentenceTransformer, models
from sentences import sentences
from sklearn.datasets import load_sample_image

torch.set_grad_enabled(False)


def hub_name(model):
    return zoo.TRANSFORMERS[model][0]


def repeated(name, values):
    return [word for value in values for word in ("-i", f"{name}={value}")]


@pytest.fixture(name="photos")
def sample_photos(tmp_path):
    files = [tmp_path / name for name in ["china.jpg", "flower.jpg"]]
    for file in files:
        Image.fromarray(load_sample_image(file.name)).save(file)
    return files


def test_embeddings(tmp_path):
    texts = [*sentences(100), "word " * 400, "Ünïcödé 中文 🙂"]
    encoder = models.Transformer(hub_name("minilm"), max_seq_length=256)
    theirs = SentenceTransformer(modules=[encoder, models.Pooling(384), models.Normalize()])
    pipeline = examples.install(tmp_path, "embed.yaml", "minilm")
    ours = np.array([row["embedding"] for row in examples.run_rows(pipeline, texts)])
    assert (ours * theirs.encode(texts)).sum(axis=1).min() >= 0.99999
    alone = cli.run(pipeline, {}, "-i", f"text={texts[7]}")["embedding"]
    np.testing.assert_allclose(alone[0], ours[7], atol=1e-6)


def test_reranking(tmp_path):
    query, documents = "Who wrote Emma?", ["Jane Austen wrote Emma in 1815.", *sentences(5)]
    pipeline = examples.install(tmp_path, "rerank.yaml", "rerank")
    ours = cli.run(pipeline, {}, "-i", f"query={query}", *repeated("documents", documents))["score"]
    classify = transformers.pipeline("text-classification", hub_name("rerank"))
    theirs = classify([{"text": query, "text_pair": document} for document in documents])
    np.testing.assert_allclose(ours, [answer["score"] for answer in theirs], rtol=1e-3)
    rows = examples.run_rows(pipeline, documents, "-i", f"query={query}")
    np.testing.assert_allclose([row["score"] for row in rows], ours, rtol=1e-5)


def test_cascade(tmp_path):
    texts = ["A joy from start to end.", "It is what it is.", "Dreadful.", "Not bad, not good."]
    texts += [text for text in sentences(12) if len(text) < 120]
    rows = examples.run_rows(examples.install(tmp_path, "cascade.yaml", "sst2", "mnli"), texts)
    small = transformers.pipeline("text-classification", hub_name("sst2"))
    large = transformers.pipeline("zero-shot-classification", hub_name("mnli"))
    handed_on = 0
    for text, row in zip(texts, rows, strict=True):
        answer = small(text)[0]
        if answer["score"] < 0.99:
            handed_on += 1
            share = large(text, ["positive"], hypothesis_template="This review is {}.")["scores"][0]
            label = "POSITIVE" if share > 0.5 else "NEGATIVE"
            answer = {"label": label, "score": max(share, 1 - share)}
        assert (row["label"], row["score"]) == (
            answer["label"],
            pytest.approx(answer["score"], 1e-3),
        )
    assert 0 < handed_on < len(texts)


def test_ensemble_of_resnets(tmp_path, photos):
    pipeline = examples.install(tmp_path, "resnets.yaml", "resnet-18", "resnet-50")
    rows = examples.run_rows(pipeline, [file.name for file in photos])
    processor = transformers.AutoImageProcessor.from_pretrained(hub_name("resnet-50"))
    pixels = processor([Image.open(file) for file in photos], return_tensors="pt")
    members = [
        transformers.AutoModelForImageClassification.from_pretrained(hub_name(name))
        for name in ["resnet-18", "resnet-50"]
    ]
    best = (sum(member(**pixels).logits for member in members) / 2).softmax(1).topk(3)
    names = members[1].config.id2label
    assert [row["labels"] for row in rows] == [[names[i] for i in r] for r in best.indices.tolist()]
    np.testing.assert_allclose([row["scores"] for row in rows], best.values, atol=1e-4)


def test_detect_crop_classify(tmp_path):
    from skimage import data

    photo = Image.fromarray(data.coffee())
    photo.save(tmp_path / "coffee.png")
    Image.new("RGB", (90, 60), "white").save(tmp_path / "blank.png")
    pipeline = examples.install(tmp_path, "detect.yaml", "detr", "resnet-50")
    ours, blank = examples.run_rows(pipeline, ["coffee.png", "blank.png"])
    assert blank == {"boxes": [], "object": [], "kind": [], "photo_index": []}

    processor = transformers.AutoImageProcessor.from_pretrained(hub_name("detr"))
    detector = transformers.DetrForObjectDetection.from_pretrained(
        hub_name("detr"), use_pretrained_backbone=False
    )
    raw = detector(**processor(photo, return_tensors="pt"))
    found = processor.post_process_object_detection(raw, 0.9, [photo.size[::-1]])[0]
    assert len(found["boxes"]) > 1
    np.testing.assert_allclose(ours["boxes"], found["boxes"], atol=0.05)
    assert ours["object"] == [detector.config.id2label[i] for i in found["labels"].tolist()]
    classify = transformers.pipeline("image-classification", hub_name("resnet-50"))
    inside = found["boxes"].clamp(torch.zeros(4), torch.tensor(photo.size * 2)).tolist()
    assert ours["kind"] == [classify(photo.crop(box))[0]["label"] for box in inside]


EXPORTS = {
    "an ensemble with labels": {
        "vote": {
            "ensemble": ["model.onnx", "mlp.onnx", "linear.onnx"],
            "weights": [3, 2, 1],
            "in": "x",
        },
        "out": {"labels": list("0123456789"), "top": 2, "in": "vote.probabilities", "out": "label"},
    },
    "a vote": {
        "out": {
            "ensemble": ["model.onnx", "mlp.onnx", "linear.onnx"],
            "combine": "vote",
            "in": "x",
            "out": "digit",
        }
    },
    "a cascade": {
        "quick": {"model": "linear.onnx", "in": "x"},
        "sure": {"labels": list("0123456789"), "activation": "none", "in": "quick.probabilities"},
        "out": {
            "model": "model.onnx",
            "in": "x",
            "out": "probabilities",
            "when": "sure.score < 0.5",
            "else": "quick",
        },
    },
    "one condition": {
        "ink": {"op": "ReduceMean", "with": {"keepdims": 0}, "in": "x"},
        "out": {
            "model": "mlp.onnx",
            "each": "x",
            "out": "probabilities",
            "when": "ink > 4",
            "else": 0,
        },
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_onnx_runtime_runs_an_export_to_the_same_result(tmp_path, name):
    for model in (examples.SOURCE / "digits").glob("*.onnx"):
        (tmp_path / model.name).symlink_to(model)
    pipeline = tmp_path / "pipeline.yaml"
    spec = {"inputs": {"x": "float[batch,8,8]"}, "steps": EXPORTS[name], "outputs": ["out"]}
    pipeline.write_text(json.dumps(spec))
    cli.call("export", pipeline, {}, "-o", str(tmp_path / "flat.onnx"))
    onnx.checker.check_model(str(tmp_path / "flat.onnx"), full_check=True)
    session = onnxruntime.InferenceSession(str(tmp_path / "flat.onnx"))
    for most in (16, 4):
        inputs = {"x": np.random.default_rng(0).uniform(0, most, (20, 8, 8)).astype(np.float32)}
        ours, theirs = cli.report("run", pipeline, inputs)["out"], session.run(None, inputs)[0]
        if theirs.dtype == np.float32:
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        else:
            assert ours == theirs.tolist()


def test_onnx_runtime_runs_an_exported_encoder_with_pooling(tmp_path):
    (tmp_path / "minilm").symlink_to(zoo.model_path("minilm").parent)
    inputs = zoo.make_inputs("minilm", (3, 11))
    spec = {
        "inputs": {name: "int64[batch,tokens]" for name in inputs},
        "steps": {
            "encoder": {"model": "minilm", "in": {name: name for name in inputs}},
            "out": {"pool": "mean", "normalize": True, "in": ["encoder", "attention_mask"]},
        },
        "outputs": ["out"],
    }
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text(json.dumps(spec))
    cli.call("export", pipeline, {}, "-o", str(tmp_path / "flat.onnx"))
    theirs = onnxruntime.InferenceSession(str(tmp_path / "flat.onnx")).run(None, inputs)[0]
    assert cli.difference(cli.run(pipeline, inputs), {"out": theirs}) <= cli.TOLERANCE

"""Ensembles on 1 and 2 threads, and embedding a file of sentences against ONNX Runtime."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cli
import examples
import numpy as np
import zoo
from onnx import helper
from sentences import sentences

BATCH = 32


def build_small_member(folder: Path, seed: int) -> Path:
    """A chain of products that are each too small to share between threads."""
    layers, width = 140, 48
    random = np.random.default_rng(seed)
    names = ["x", *(f"h{i}" for i in range(1, layers)), "output"]
    nodes, weights = [], {}
    for i in range(layers):
        weights[f"w{i}"] = random.normal(size=(width, width)) / np.sqrt(width)
        nodes.append(helper.make_node("MatMul", [names[i], f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Tanh", [f"p{i}"], [names[i + 1]]))
    folder.mkdir()
    zoo.save_graph(folder, nodes, {"x": ["batch", width]}, ["batch", width], weights)
    return folder / "model.onnx"


def time_ensemble(folder: Path, members: list[Path], x: cli.Array, rounds: int) -> list[float]:
    pipeline = folder / "ensemble.yaml"
    spec = {
        "inputs": {"x": f"float[batch,{','.join(map(str, x.shape[1:]))}]"},
        "steps": {"both": {"ensemble": [str(member) for member in members], "in": "x"}},
        "outputs": ["both"],
    }
    pipeline.write_text(json.dumps(spec))
    bench = partial(cli.report, "bench", pipeline, {"x": x.astype(np.float32)}, "--seconds", "0.5")
    samples = [[bench("--threads", n)["p50_ms"] for n in "12"] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def compare_ensembles(folder: Path, rounds: int) -> None:
    random = np.random.default_rng(0)
    small = [build_small_member(folder / f"small{seed}", seed) for seed in (1, 2)]
    large = [zoo.model_path(name) for name in ("resnet50", "resnet-50")]
    print("| Two members | 1 thread, ms | 2 threads, ms | Ratio |\n|---|--:|--:|--:|")
    for title, members, shape in [
        ("small", small, (16, 48)),
        ("ResNet-50", large, (1, 3, 224, 224)),
    ]:
        one, two = time_ensemble(folder, members, random.normal(size=shape), rounds)
        print(f"| {title} | {one:.3g} | {two:.3g} | {one / two:.2f} |", flush=True)


def embed_with_peer(file: Path, by_length: bool) -> tuple[float, cli.Array]:
    """Seconds from the file to the vectors, once the model is loaded."""
    import onnxruntime
    from tokenizers import Tokenizer

    model = zoo.model_path("minilm")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(str(model), options)
    tokenizer = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    start = time.perf_counter()
    rows = [row.ids for row in tokenizer.encode_batch(file.read_text("utf-8").splitlines())]
    order = sorted(range(len(rows)), key=lambda i: len(rows[i]) if by_length else 0)
    vectors = np.empty((len(rows), 384), np.float32)
    for first in range(0, len(order), BATCH):
        batch = order[first : first + BATCH]
        ids = np.zeros((len(batch), max(len(rows[i]) for i in batch)), np.int64)
        for place, i in enumerate(batch):
            ids[place, : len(rows[i])] = rows[i]
        mask = (ids != 0).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (mask[:, None].astype(np.float32) @ session.run(None, feeds)[0])[:, 0]
        vectors[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return time.perf_counter() - start, vectors


def embed_with_troupe(pipeline: Path, file: Path) -> tuple[float, cli.Array]:
    """Seconds for the whole command, which also loads the model and prints JSON."""
    command = [
        cli.BINARY,
        "run",
        pipeline,
        "--rows",
        file,
        "--threads",
        "2",
        "--log-level",
        "error",
    ]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        subprocess.run([str(word) for word in command], stdout=output, check=True)
        seconds = time.perf_counter() - start
        output.seek(0)
        return seconds, np.array([json.loads(line)["embedding"] for line in output])


def compare_embedding(folder: Path, count: int, rounds: int) -> None:
    pipeline = examples.install(folder, "embed.yaml", "minilm")
    file = folder / "sentences.txt"
    file.write_text("\n".join(sentences(count)), "utf-8")
    ways = {
        "Troupe": partial(embed_with_troupe, pipeline, file),
        "ONNX Runtime, sorted by length": partial(embed_with_peer, file, True),
        "ONNX Runtime, in file order": partial(embed_with_peer, file, False),
    }
    samples = [[way() for way in ways.values()] for _ in range(rounds)]
    if min((samples[0][0][1] * vectors).sum(axis=1).min() for _, vectors in samples[0]) < 0.99999:
        sys.exit("the embeddings differ")
    times = [statistics.median(s for s, _ in column) for column in zip(*samples, strict=True)]
    print(f"\n| {count} sentences, 2 threads | Rows a second | Troupe's ratio |\n|---|--:|--:|")
    for title, seconds in zip(ways, times, strict=True):
        print(f"| {title} | {count / seconds:.0f} | {seconds / times[0]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench pipelines", description=__doc__)
    parser.add_argument("only", nargs="?", choices=["ensembles", "embedding"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sentences", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "embedding":
            compare_ensembles(Path(folder), options.rounds)
        if options.only != "ensembles":
            compare_embedding(Path(folder), options.sentences, options.rounds)


if __name__ == "__main__":
    main()

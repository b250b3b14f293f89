"""Measures troupe-serve: embeddings a second, round trips, memory and idle CPU."""

from __future__ import annotations

import argparse
import base64
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import examples
import numpy as np
import onnx
import psutil
import serving
import tritonclient.http as triton
import zoo
from onnx import numpy_helper
from sentences import sentences

THREADS = 2
CLIENTS = 16
MEBIBYTE = 1 << 20
PEER = [sys.executable, str(Path(__file__).with_name("serve_peer.py"))]
TEXT_SIZES = [(1, 16), (8, 64), (2, 256), (16, 128)]
IMAGE_SIZES = [(1, 224, 224), (4, 160, 160), (1, 320, 320), (4, 224, 224)]
# How many models of each architecture are served, and the sizes that each is sent.
MIX: dict[str, tuple[int, list[tuple[int, ...]]]] = {
    "minilm": (4, [*TEXT_SIZES]),
    "sst2": (1, [*TEXT_SIZES]),
    "resnet18": (3, [*IMAGE_SIZES]),
    "resnet50": (2, [*IMAGE_SIZES]),
    "mobilenet": (6, [*IMAGE_SIZES]),
    "deep-and-wide": (4, [(1,), (64,), (512,)]),
}


def single_sentences(folder: Path, options: argparse.Namespace) -> None:
    texts = [re.split(r"(?<=[.?!]) ", text)[0] for text in sentences(options.requests)]
    embeddings(folder, texts, options.rounds)


def whole_passages(folder: Path, options: argparse.Namespace) -> None:
    embeddings(folder, sentences(options.requests), options.rounds)


def embeddings(folder: Path, texts: list[str], rounds: int) -> None:
    """The peer is tried with its threads inside one run, and spread over several."""
    body = {"model": "embed", "encoding_format": "base64"}
    requests = [serving.post("/v1/embeddings", {**body, "input": text}) for text in texts]
    with ExitStack() as stack:
        pipeline = examples.install(folder, "embed.yaml", "minilm")
        servers = {
            "Troupe": stack.enter_context(serving.troupe_serve(pipeline, "--threads", str(THREADS)))
        }
        for runs in (1, THREADS):
            command = [*PEER, "serve", str(runs), str(THREADS // runs)]
            title = f"FastAPI and ONNX Runtime, {runs} x {THREADS // runs} threads"
            servers[title] = stack.enter_context(serving.started(command))
        vectors = []
        for server in servers.values():
            with serving.Connection(server) as connection:
                items = [json.loads(connection.ask(request))["data"][0] for request in requests[:8]]
            vectors.append([np.frombuffer(base64.b64decode(i["embedding"]), "f4") for i in items])
        np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-5)

        samples: dict[str, list[tuple[float, ...]]] = {title: [] for title in servers}
        for _ in range(rounds):
            for title, server in servers.items():
                seconds, each = serving.closed_loop(server, requests, CLIENTS)
                samples[title].append((len(each) / seconds, *np.percentile(each, [50, 99]) * 1e3))
    medians = {title: np.median(rows, axis=0) for title, rows in samples.items()}
    print("| Server | Requests/s | p50 ms | p99 ms | Troupe's ratio |\n|---|--:|--:|--:|--:|")
    for title, (rate, p50, p99) in medians.items():
        print(
            f"| {title} | {rate:.0f} | {p50:.0f} | {p99:.0f} | {medians['Troupe'][0] / rate:.2f} |"
        )


def round_trip(folder: Path, options: argparse.Namespace) -> None:
    (folder / "tiny.onnx").symlink_to(zoo.model_path("deep-and-wide"))
    arrays = zoo.make_inputs("deep-and-wide", (1,))
    inputs = [triton.InferInput(name, list(a.shape), "FP32") for name, a in arrays.items()]
    for item in inputs:
        item.set_data_from_numpy(arrays[item.name()])
    health = f"GET /v2/health/live HTTP/1.1\r\nHost: {serving.HOST}\r\n\r\n".encode()
    inference = serving.infer("tiny", arrays)
    print("| Client | Health µs | Tiny model µs | Ratio |\n|---|--:|--:|--:|")
    with (
        serving.troupe_serve(folder, "--threads", str(THREADS)) as server,
        serving.Connection(server) as bare,
        triton.InferenceServerClient(server.address) as client,
        closing(http.client.HTTPConnection(serving.HOST, server.port)) as standard,
    ):
        head, _, body = inference.partition(b"\r\n\r\n")
        fields = dict(line.split(": ") for line in head.decode().split("\r\n")[1:])

        def call(method: str, path: str, body: bytes | None, fields: dict[str, str]) -> bytes:
            standard.request(method, path, body, fields)
            return standard.getresponse().read()

        pairs: dict[str, tuple[Callable[[], object], ...]] = {
            "bare socket": (lambda: bare.ask(health), lambda: bare.ask(inference)),
            "`http.client`": (
                lambda: call("GET", "/v2/health/live", None, {}),
                lambda: call("POST", "/v2/models/tiny/infer", body, fields),
            ),
            "`tritonclient`": (client.is_server_live, lambda: client.infer("tiny", inputs)),
        }
        for title, pair in pairs.items():
            # Taking turns, both meet the same placement of threads on cores, which matters most.
            turns = range(options.rounds * options.requests)
            times = [[timeit.timeit(ask, number=1) for ask in pair] for _ in turns]
            live, tiny = np.median(times, axis=0) * 1e6
            print(f"| {title} | {live:.0f} | {tiny:.0f} | {tiny / live:.2f} |")


def write_mix(folder: Path) -> list[Path]:
    """Saves the models, no two with equal weights, and returns their inputs in a seeded order."""
    work = []
    for kind, (count, sizes) in MIX.items():
        model = onnx.load(str(zoo.model_path(kind)))
        for copy in range(count):
            for weight in model.graph.initializer:
                if weight.data_type == onnx.TensorProto.FLOAT and weight.dims:
                    scaled = numpy_helper.to_array(weight) * np.float32(1.001)
                    weight.CopyFrom(numpy_helper.from_array(scaled, weight.name))
            onnx.save(model, str(folder / f"{kind}-{copy}.onnx"))
            work += [(f"{kind}-{copy}", zoo.make_inputs(kind, size)) for size in sizes]
    for place, (name, inputs) in zip(
        np.random.default_rng(0).permutation(len(work)), work, strict=True
    ):
        np.savez(folder / f"{place:03}.{name}.npz", **inputs)
    return sorted(folder.glob("*.npz"))


def memory(folder: Path, _: argparse.Namespace) -> None:
    """Troupe's figure is its whole process. The peer's leaves out Python and its imports."""
    work = write_mix(folder)
    weights = sum(path.stat().st_size for path in folder.glob("*.onnx"))
    with serving.troupe_serve(folder, "--threads", str(THREADS)) as server, serving.Connection(
        server
    ) as connection:
        most = 0
        for path in work:
            connection.ask(serving.infer(path.name.split(".")[1], dict(np.load(path))))
            most = max(most, server.resident_bytes())
        time.sleep(4)
        resident = {"Troupe, at its most": most, "Troupe, once idle": server.resident_bytes()}
        metrics = connection.ask(b"GET /metrics HTTP/1.1\r\n\r\n")
        resident["Troupe's packed weights alone"] = int(metrics.split(b"\ntroupe_weight_bytes ")[1])
        process = psutil.Process(server.process.pid)
        idle_percent = process.cpu_percent(interval=10)
    for mode, title in [("default", "ONNX Runtime"), ("shared", "ONNX Runtime, shared allocator")]:
        resident[title] = int(subprocess.check_output([*PEER, mode, str(folder), str(THREADS)]))
    print(f"| Engine | MiB beyond {weights / MEBIBYTE:.0f} MiB of model files |\n|---|--:|")
    for title, size in resident.items():
        print(f"| {title} | {(size - weights) / MEBIBYTE:.0f} |")
    print(f"\nIdle, with a connection open, Troupe uses {idle_percent:.1f}% of a core.")


def main() -> None:
    parts = {part.__name__: part for part in (single_sentences, whole_passages, round_trip, memory)}
    parser = argparse.ArgumentParser(prog="./dev bench serve", description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="measure only this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=500, help="in each round")
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            print(f"### {name}\n")
            parts[name](Path(folder), options)
            print(flush=True)


if __name__ == "__main__":
    main()

"""Measures what observers and tracing cost, beside ONNX Runtime's profiler."""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import cli
import numpy as np
import onnx
import onnxruntime
import zoo

PROGRAM = cli.BINARY.with_name("troupe-observer-bench")
CHAIN_NODES = 500


def save_chain(path: Path) -> None:
    """Nodes that take two tensors each, and almost no time."""
    kinds = ["Add", "Mul"]
    nodes = "\n".join(f"v{i + 1} = {kinds[i % 2]}(v{i}, x)" for i in range(CHAIN_NODES))
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        chain (float[2,2] v0, float[2,2] x) => (float[2,2] v{CHAIN_NODES}) {{ {nodes} }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def time_onnxruntime(model: Path, inputs: cli.Arrays, threads: int, folder: Path) -> list[float]:
    """Median milliseconds without and with its profiler, leaving out the writing of the profile."""
    sessions = []
    for profiling in (False, True):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_profiling = profiling
        options.profile_file_prefix = str(folder / "profile")
        sessions.append(onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]))
    samples: list[list[float]] = [[], []]
    for _ in range(6):
        for session, sample in zip(sessions, samples, strict=True):
            time.sleep(0.05)  # The other session's threads spin for a while.
            for _ in range(25):
                start = time.perf_counter()
                session.run(None, inputs)
                sample.append((time.perf_counter() - start) * 1000)
    sessions[1].end_profiling()
    return [statistics.median(sample) for sample in samples]


def main() -> None:
    if not PROGRAM.exists():
        build = ["cmake", "--build", str(cli.BINARY.parents[1]), "--target", PROGRAM.name]
        subprocess.run(build, check=True)
    peer = f"ONNX Runtime {onnxruntime.__version__}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        chain, trace = folder / "chain.onnx", folder / "trace"
        save_chain(chain)
        print("| What | Cost |\n|---|--:|", flush=True)
        subprocess.run([PROGRAM, chain, trace], check=True)
        ones = np.ones((2, 2), np.float32)
        off, on = time_onnxruntime(chain, {"v0": ones, "x": ones}, 1, folder)
        print(f"| Added to a node by {peer}'s profiler | {(on - off) * 1e6 / CHAIN_NODES:.0f} ns |")

        minilm, inputs = zoo.model_path("minilm"), zoo.make_inputs("minilm", (1, 16))
        shapes = [f"{name}=1x16" for name in inputs]
        ours = subprocess.check_output([PROGRAM, minilm, trace, *shapes], text=True).split()
        theirs = time_onnxruntime(minilm, inputs, 2, folder)
        print("\n| MiniLM, 16 tokens, 2 threads | Plain ms | Traced ms | Overhead |")
        print("|---|--:|--:|--:|")
        for engine, (off, on) in [("Troupe", list(map(float, ours))), (peer, theirs)]:
            print(f"| {engine} | {off:.3f} | {on:.3f} | {on / off - 1:.1%} |")


if __name__ == "__main__":
    main()

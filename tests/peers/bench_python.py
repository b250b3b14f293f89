"""Times InferenceSession.run from Python, in Troupe and in ONNX Runtime."""

from __future__ import annotations

import functools
import statistics
import sys
import time
from pathlib import Path

import onnxruntime
import peer
import zoo

CASES: list[tuple[str, tuple[int, ...]]] = [
    ("deep-and-wide", (1,)),
    ("deep-and-wide", (20,)),
    ("boosted-trees", (1,)),
    ("boosted-trees", (1000,)),
    ("minilm", (1, 16)),
    ("minilm", (8, 100)),
]


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[2] / "build" / "python"))
    import troupe

    print("| Work | Troupe µs | ORT 1.15.1 µs | ratio |\n|---|--:|--:|--:|")
    for name, size in CASES:
        runs = []
        for module in (troupe, onnxruntime):
            options = module.SessionOptions()
            options.intra_op_num_threads = 2
            path = str(zoo.model_path(name))
            session = module.InferenceSession(path, options, ["CPUExecutionProvider"])
            runs.append(functools.partial(session.run, None, zoo.make_inputs(name, size)))
        samples: list[list[float]] = [[], []]
        for _ in range(7):
            for run, times in zip(runs, samples, strict=True):
                times.append(peer.median_ms(run, 0.3) * 1000)
                time.sleep(0.1)  # Its threads spin for a while after its last run.
        ours, theirs = (statistics.median(times) for times in samples)
        title = f"{name} {'x'.join(map(str, size))}"
        print(f"| {title} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""Loading, new shapes, other sizes and concurrent clients, from Python against ONNX Runtime.

Every figure is ONNX Runtime's time over Troupe's, as the median of rounds that they take in turn.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cli
import onnxruntime
import peer
import zoo

CLIENTS = 4
Size = tuple[int, ...]
# The usual size, a large one, and sizes that a session has not yet seen.
Sizes = tuple[Size, Size, list[Size]]
TEXT: Sizes = ((1, 24), (5, 200), [(1, n) for n in range(9, 70, 5)])
IMAGE: Sizes = ((1, 224, 224), (3, 224, 224), [(2, 224, 224)])
MODELS: dict[str, Sizes] = {
    "minilm": TEXT,
    "minilm-int8": TEXT,
    "sst2": TEXT,
    "bert": TEXT,
    "gpt2/decoder_model": TEXT,
    "lstm-tagger": TEXT,
    "resnet18": IMAGE,
    "resnet50": IMAGE,
    "mobilenet": IMAGE,
    "boosted-trees": ((1,), (20000,), [(n,) for n in range(2, 200, 17)]),
}


def seconds_of(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def take_turn(module: Any, name: str, threads: int) -> tuple[list[float], cli.Arrays]:
    """Returns the time for each column, and the outputs for the large size."""
    usual, large, unseen = MODELS[name]
    inputs = {size: zoo.make_inputs(name, size) for size in (usual, large, *unseen)}
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    start = time.perf_counter()
    session = module.InferenceSession(str(zoo.model_path(name)), options, ["CPUExecutionProvider"])

    def run(size: Size = usual) -> Any:
        return session.run(None, inputs[size])

    run()
    times = [time.perf_counter() - start, seconds_of(lambda: [run(size) for size in unseen])]
    outputs = dict(zip((port.name for port in session.get_outputs()), run(large), strict=True))
    times += [peer.median_ms(run, 0.3), peer.median_ms(lambda: run(large), 0.3)]
    requests = [usual] * CLIENTS * (1 + int(100 / (times[2] + 0.1)))
    with ThreadPoolExecutor(CLIENTS) as clients:
        shares = [requests[first::CLIENTS] for first in range(CLIENTS)]
        busy = seconds_of(lambda: list(clients.map(lambda s: [*map(run, s)], shares)))
    return [*times, busy / len(requests)], outputs


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench wide", description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only the rows that contain one of these")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[2] / "build" / "python"))
    import troupe

    print(f"| Model | Load and first run | New shapes | Usual | Large | {CLIENTS} clients |")
    print(f"|---|{'--:|' * 5}")
    for name in MODELS:
        if not any(part in name for part in options.only or [""]):
            continue
        rounds = []
        for _ in range(options.rounds):
            (ours, outputs), (theirs, expected) = (
                take_turn(module, name, options.threads) for module in (troupe, onnxruntime)
            )
            if not (gap := cli.difference(outputs, expected)) <= zoo.tolerance(name):
                raise RuntimeError(f"{name} differs from ONNX Runtime by {gap}")
            rounds.append([b / a for a, b in zip(ours, theirs, strict=True)])
        cells = (f"{statistics.median(column):.2f} |" for column in zip(*rounds, strict=True))
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()

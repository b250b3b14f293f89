"""Times Troupe against its peers, after checking that their outputs agree.

Each row is measured in rounds, in each of which every engine takes a turn and the machine's
peaks are measured. A time is the median of the rounds' medians, and a ratio is the peer's time
over Troupe's.
"""

from __future__ import annotations

import argparse
import ast
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cli
import numpy as np
import roofline
import zoo

NEWEST_PYTHON = zoo.CACHE / "newest" / "bin" / "python"
PEERS = [
    (Path(sys.executable), "onnxruntime"),
    (NEWEST_PYTHON, "onnxruntime"),
    (NEWEST_PYTHON, "openvino"),
]
# Each bench_NAME.py beside this file is a benchmark of its own, run by `./dev bench NAME`.
SCRIPTS = {path.stem[6:]: path for path in sorted(Path(__file__).parent.glob("bench_*.py"))}


@dataclass(frozen=True)
class Case:
    model: str
    size: tuple[int, ...]
    threads: int
    # Each set of flags for Troupe gives a row, beside one measurement of the peers.
    variants: tuple[tuple[str, ...], ...] = ((),)

    def title(self, flags: tuple[str, ...] = ()) -> str:
        return " ".join([self.model, "x".join(map(str, self.size)), *flags])


def cases() -> Iterator[Case]:
    main_rows: list[tuple[str, list[tuple[int, ...]]]] = [
        ("minilm", [(1, 16), (1, 128), (32, 64)]),
        ("sst2", [(1, 32), (8, 128)]),
        ("resnet18", [(1, 224, 224), (8, 224, 224)]),
        ("resnet50", [(1, 224, 224)]),
        ("mobilenet", [(1, 224, 224)]),
        ("minilm-int8", [(1, 16), (1, 128)]),
        ("boosted-trees", [(1,), (1000,)]),
    ]
    for model, sizes in main_rows:
        yield from (Case(model, size, threads) for size in sizes for threads in (1, 2))
    yield Case("vit", (1, 224, 224), 2)
    yield Case("bert", (1, 128), 2)
    yield Case("gpt2/decoder_model", (1, 64), 2)
    yield Case("whisper-tiny/encoder_model", (1,), 2)
    yield Case("whisper-tiny/decoder_model", (1, 16), 2)
    yield from (Case("lstm-tagger", size, 2) for size in [(1, 32), (16, 32)])
    yield from (Case("sklearn-pipeline", (rows,), 2) for rows in (1, 1000))
    yield from (Case("dlrm", (batch,), 2) for batch in (1, 512))
    variants = ((), ("--no-reuse",), ("--no-fuse",), ("--no-fuse", "--no-reuse"))
    yield from (Case("long-chain", (n,), 2, variants) for n in (2, 8, 32, 512))
    yield Case("long-chain", (512,), 1)
    yield from (Case("deep-and-wide", (batch,), 2) for batch in (1, 8, 20))


class Peer:
    """A process that holds one model in one engine."""

    def __init__(self, command: list[str], outputs: Path, stack: ExitStack) -> None:
        self.process = stack.enter_context(
            subprocess.Popen(
                [*command, str(outputs)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        )
        self.title = self.read()
        self.outputs = dict(np.load(outputs))

    def read(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return line.strip()
        raise RuntimeError(f"{self.process.args!r} failed")

    def time(self, seconds: float) -> float:
        print(seconds, file=self.process.stdin, flush=True)
        milliseconds = float(self.read())
        time.sleep(0.1)  # Its threads spin for a while after its last run.
        return milliseconds


def measure(
    case: Case, rounds: int, seconds: float
) -> tuple[list[float], dict[str, float], list[float]]:
    """Returns Troupe's time with each variant, each peer's, and the machine's two peaks."""
    model = zoo.model_path(case.model)
    inputs = zoo.make_inputs(case.model, case.size)
    variants = [("--threads", str(case.threads), *flags) for flags in case.variants]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "inputs.npz", **inputs)
        script = str(Path(__file__).with_name("peer.py"))
        arguments = [str(model), str(folder / "inputs.npz"), str(case.threads)]
        peers = [
            Peer([str(python), script, engine, *arguments], folder / "outputs.npz", stack)
            for python, engine in PEERS
            if engine != "openvino" or case.model not in zoo.CLASSICAL  # It lacks ai.onnx.ml.
        ]
        for flags in variants:
            outputs = cli.run(model, inputs, *flags)
            for peer in peers:
                if not (gap := cli.difference(outputs, peer.outputs)) <= zoo.tolerance(case.model):
                    raise RuntimeError(f"{case.title(flags)} differs from {peer.title} by {gap}")

        def time_troupe(flags: tuple[str, ...]) -> float:
            result = cli.report("bench", model, inputs, "--seconds", str(seconds), *flags)
            return float(result["p50_ms"])

        samples = [
            [time_troupe(flags) for flags in variants]
            + [peer.time(seconds) for peer in peers]
            + [*roofline.peaks(case.threads, seconds / 2)]
            for _ in range(rounds)
        ]
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    theirs = dict(zip((peer.title for peer in peers), medians[len(variants) : -2], strict=True))
    return medians[: len(variants)], theirs, medians[-2:]


def describe_scripts() -> str:
    lines = ["Other benchmarks, run as ./dev bench NAME [ARGUMENT]...:"]
    for name, path in SCRIPTS.items():
        summary = (ast.get_docstring(ast.parse(path.read_text())) or "").partition("\n")[0]
        lines.append(f"  {name:<12} {summary}")
    return "\n".join(lines)


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in SCRIPTS:
        sys.exit(subprocess.call([sys.executable, str(SCRIPTS[sys.argv[1]]), *sys.argv[2:]]))
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=describe_scripts(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("only", nargs="*", help="measure only the rows that contain one of these")
    parser.add_argument("--threads", type=int, help="measure only the rows with this many threads")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of one turn")
    options = parser.parse_args()
    chosen = [
        case
        for case in cases()
        if any(part in case.title() for part in options.only or [""])
        and options.threads in (None, case.threads)
    ]
    if not chosen:
        parser.error("no row matches")
    titles: list[str] = []
    all_peaks: dict[int, list[list[float]]] = {}
    for case in chosen:
        ours, theirs, peaks = measure(case, options.rounds, options.seconds)
        all_peaks.setdefault(case.threads, []).append(peaks)
        if not set(theirs) <= set(titles):
            titles = list(theirs)
            peers = "".join(f" {title} ms | ratio |" for title in titles)
            print(f"\n| Work | Threads | Troupe ms | Of peak |{peers}")
            print(f"|---|{'--:|' * (3 + 2 * len(titles))}")
        work = roofline.count_work(
            zoo.model_path(case.model), zoo.make_inputs(case.model, case.size)
        )
        for flags, ms in zip(case.variants, ours, strict=True):
            cells = "".join(
                f" {theirs[title]:.4g} | {theirs[title] / ms:.2f} |" if title in theirs else " | |"
                for title in titles
            )
            own = f"{case.threads} | {ms:.4g} | {work.share(ms, *peaks)}"
            print(f"| {case.title(flags)} | {own} |{cells}", flush=True)
    for threads, rows in sorted(all_peaks.items()):
        arithmetic, memory = (statistics.median(column) for column in zip(*rows, strict=True))
        print(f"Peaks on {threads} thread(s): {arithmetic:.0f} GFLOP/s, {memory:.0f} GB/s")


if __name__ == "__main__":
    main()

"""Times whole commands on a large job and on one ten times the size, with their peak memory."""

from __future__ import annotations

import functools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cli
import onnx
import serving

Command = list[str | Path]
X = ["-i", "x=[[1,2]]"]


def save_model(path: Path, nodes: str, last: str = "y") -> Path:
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[n,2] x) => (float[n,2] {last}) {{ {nodes} }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def save_pipeline(folder: Path, steps: dict[str, object], last: str) -> Path:
    save_model(folder / "a.onnx", "y = Softmax(x)")
    spec = {"inputs": {"x": "float[batch,2]"}, "steps": steps, "outputs": {"y": last}}
    (folder / "p.yaml").write_text(json.dumps(spec, indent=1))
    return folder / "p.yaml"


def nodes_in_a_chain(folder: Path, n: int) -> Command:
    kinds = ["Softmax(v{})", "Add(v{}, x)", "Tanh(v{})"]
    nodes = " ".join(f"v{i + 1} = {kinds[i % 3].format(i)}" for i in range(n))
    return ["run", save_model(folder / "m.onnx", f"v0 = Neg(x) {nodes}", f"v{n}"), *X]


def nodes_side_by_side(folder: Path, n: int) -> Command:
    nodes = " ".join(
        f"c{i} = Constant<value = float {{{i}}}>() a{i} = Mul(x, c{i}) v{i} = Softmax(a{i})"
        for i in range(n)
    )
    nodes += f" y = Sum({', '.join(f'v{i}' for i in range(n))})"
    return ["run", save_model(folder / "m.onnx", nodes), *X]


def steps(folder: Path, n: int) -> Command:
    chain = {f"s{i + 1}": {"model": "a.onnx", "in": f"s{i}" if i else "x"} for i in range(n)}
    return ["run", save_pipeline(folder, {**chain}, f"s{n}"), *X]


def members(folder: Path, n: int) -> Command:
    return ["run", save_pipeline(folder, {"e": {"ensemble": ["a.onnx"] * n, "in": "x"}}, "e"), *X]


def rows(folder: Path, n: int) -> Command:
    (folder / "rows.jsonl").write_text('{"x": [1, 2]}\n' * n)
    return ["run", save_model(folder / "m.onnx", "y = Softmax(x)"), "--rows", folder / "rows.jsonl"]


def time_command(make: Callable[[Path, int], Command], n: int) -> tuple[float, float]:
    """Seconds and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        timed: Command = ["/usr/bin/time", "--format=%M", cli.BINARY, *make(Path(folder), n)]
        start = time.perf_counter()
        result = subprocess.run(
            timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        return time.perf_counter() - start, int(result.stderr.split()[-1]) / 1024


def time_server(n: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        for i in range(n):
            save_model(Path(folder, f"m{i}.onnx"), "y = Softmax(x)")
        start = time.perf_counter()
        with serving.troupe_serve(folder) as server:
            return time.perf_counter() - start, server.resident_bytes() / 2**20


def report(title: str, n: int, measure: Callable[[int], tuple[float, float]]) -> None:
    (small, small_mib), (large, large_mib) = (
        min(measure(size) for _ in range(2)) for size in (n, 10 * n)
    )
    print(
        f"| {title} | {n:,} | {small:.2f} s, {small_mib:.0f} MiB "
        f"| {large:.2f} s, {large_mib:.0f} MiB | {large / small:.1f} |",
        flush=True,
    )


def main() -> None:
    print("| Job | Size | Cost | At ten times the size | Ratio of times |\n|---|--:|--:|--:|--:|")
    for make, n in [
        (nodes_in_a_chain, 5000),
        (nodes_side_by_side, 500),
        (steps, 500),
        (members, 100),
        (rows, 100_000),
    ]:
        report(make.__name__.replace("_", " "), n, functools.partial(time_command, make))
    report("models served", 100, time_server)


if __name__ == "__main__":
    main()

"""Input past a stated limit is refused by name, under a cap on memory and time."""

from __future__ import annotations

import resource
import subprocess
from collections.abc import Callable
from pathlib import Path

import onnx
import pytest
from onnx import helper

TROUPE = Path(__file__).parents[2] / "build" / "bin" / "troupe"
MEBIBYTE = 1 << 20


def model(graph: str) -> str:
    header = '<ir_version: 8, opset_import: ["" : 17]> g '
    onnx.save(onnx.parser.parse_model(header + graph), "m.onnx")
    return "m.onnx"


def pipeline(text: str, name: str = "p.yaml") -> str:
    Path(name).write_text(text)
    return name


def includes(depth: int, copies: int) -> str:
    nodes = " ".join(f"v{i + 1} = Softmax(v{i})" for i in range(100))
    inner = model(f"(float[n] v0) => (float[n] v100) {{ {nodes} }}")
    for level in range(depth):
        steps = [
            f"s{i + 1}: {{model: {inner}, in: {f's{i}' if i else 'x'}}}" for i in range(copies)
        ]
        text = f"inputs: {{x: 'float[n]'}}\nsteps: {{{', '.join(steps)}}}\noutputs: s{copies}"
        inner = pipeline(text, f"p{level}.yaml")
    return f"check {inner}"


def subgraphs() -> str:
    y = [helper.make_tensor_value_info("y", onnx.TensorProto.BOOL, [])]
    leaf = graph = helper.make_graph([helper.make_node("Not", ["x"], ["y"])], "g", [], y)
    for _ in range(20):
        node = helper.make_node("If", ["x"], ["y"], then_branch=graph, else_branch=leaf)
        graph = helper.make_graph([node], "g", [], y)
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.BOOL, []))
    onnx.save(helper.make_model(graph), "m.onnx")
    return "check m.onnx"


def aliases() -> str:
    lists = [f"  - &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(12)]
    return "check " + pipeline("\n".join(["outputs:", "  - &a0 x", *lists]))


def long_line() -> str:
    Path("rows.txt").write_bytes(b"a" * 65 * MEBIBYTE)
    return f"run {model('(string[n] x) => (string[n] y) { y = Identity(x) }')} --rows rows.txt"


def filled(shape: list[int]) -> str:
    graph = model("(int64[n] s) => (float[] y) { y = ConstantOfShape(s) }")
    return f"run {graph} -i s={str(shape).replace(' ', '')}"


def columns() -> str:
    x = "x: {type: 'float[b,n]', columns: [f0..f999999999]}"
    return "check " + pipeline(f"inputs: {{{x}}}\nsteps: {{y: {{op: Neg, in: x}}}}\noutputs: y")


CASES: dict[str, tuple[Callable[[], str], str]] = {
    "axes": (lambda: filled([1] * 11), "10"),
    "a tensor": (lambda: filled([1 << 30] * 2), "16.0 TiB"),
    "a shape": (lambda: filled([1] * 9000), "64.0 KiB"),
    "the machine's memory": (lambda: filled([1 << 40]), "memory"),
    "subgraphs": (subgraphs, "16"),
    "threads": (lambda: filled([1]) + " --threads 1025", "1024"),
    "a pipeline": (lambda: "check " + pipeline("#" * 17 * MEBIBYTE), "16.0 MiB"),
    "aliases": (aliases, "1000000"),
    "nodes": (lambda: includes(depth=8, copies=10), "1000000"),
    "includes": (lambda: includes(depth=18, copies=1), "16"),
    "columns": (columns, "1000000"),
    "a line": (long_line, "64.0 MiB"),
}


@pytest.mark.parametrize("name", CASES)
def test_past_the_limit(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    make, limit = CASES[name]
    result = subprocess.run(
        [TROUPE, *make().split()],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2048 * MEBIBYTE,) * 2),
    )
    assert result.returncode in (1, 2)
    assert limit in result.stderr

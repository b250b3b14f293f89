"""The hunts of docs/tracing.md that use real models, and the finite check on real masks."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

import cli
import numpy as np
import onnx
import pytest
import zoo
from onnx import numpy_helper


def troupe_trace(*arguments: str | Path, status: int = 0) -> dict[str, Any]:
    command = [cli.BINARY.with_name("troupe-trace"), *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return dict(json.loads(result.stdout))


def test_stats_finds_the_slow_member(tmp_path: Path) -> None:
    members = [str(zoo.model_path(name)) for name in ("resnet18", "resnet50", "mobilenet")]
    (tmp_path / "vote.yaml").write_text(
        f"""inputs: {{image: "float[batch,3,224,224]"}}
steps:
  vote: {{ensemble: {json.dumps(members)}, in: image}}
  probs: {{op: Softmax, in: vote}}
outputs: {{probs: probs}}
"""
    )
    trace = tmp_path / "vote.trace"
    cli.call("bench", tmp_path / "vote.yaml", {}, "--seconds", "1", "--trace", str(trace))
    stats = troupe_trace("stats", trace)
    assert stats["steps"][0]["name"] == "vote"
    assert stats["ensembles"][0]["slowest_member"].startswith("member 2")


def test_diff_finds_one_changed_weight(tmp_path: Path) -> None:
    original = zoo.model_path("minilm")
    model = onnx.load(original)
    node = next(n for n in model.graph.node if n.name == "/encoder/layer.3/output/dense/MatMul")
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    elements = numpy_helper.to_array(weight).copy()
    elements[100, 7] += 1
    weight.CopyFrom(numpy_helper.from_array(elements, weight.name))
    onnx.save(model, tmp_path / "changed.onnx")

    old, new, store = tmp_path / "old.trace", tmp_path / "new.trace", ("--trace-values", "all")
    cli.call("run", original, zoo.make_inputs("minilm", (1, 16)), "--trace", str(old), *store)
    assert troupe_trace("replay", old)["agrees"]
    troupe_trace("replay", old, tmp_path / "changed.onnx", "--trace", new, *store, status=1)
    first = troupe_trace("diff", old, new, status=1)
    assert first["node"] == f'MatMul "{node.name}"'
    assert ",7]" in first["detail"]


@pytest.mark.parametrize(("name", "size"), [("minilm", (3, 16)), ("resnet18", (1, 64, 64))])
def test_fusion_changes_no_tensor(name: str, size: tuple[int, ...], tmp_path: Path) -> None:
    fused, plain, store = tmp_path / "fused", tmp_path / "plain", ("--trace-values", "all")
    inputs = zoo.make_inputs(name, size)
    cli.call("run", zoo.model_path(name), inputs, "--trace", str(fused), *store)
    troupe_trace("replay", fused, "--no-fuse", "--trace", plain, *store)
    assert troupe_trace("diff", fused, plain)["compared"] > 20


@pytest.mark.parametrize("name", ["minilm", "sst2", "gpt2/decoder_model", "t5-small/encoder_model"])
def test_attention_masks_pass_the_finite_check(name: str) -> None:
    inputs = zoo.make_inputs(name if name == "minilm" else "sst2", (3, 16))
    outputs = cli.run(zoo.model_path(name), inputs, "--check-finite")
    assert all(np.isfinite(output).all() for output in outputs.values())

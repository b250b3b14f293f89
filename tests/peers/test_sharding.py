"""PyTorch's exports of embedding tables, in one process and across several."""

import subprocess
from contextlib import ExitStack, contextmanager

import cli
import dlrm
import numpy as np
import onnxruntime
import psutil
import pytest
import torch
import zoo
from torch import nn

# What a rank holds beside its shards.
BASE_BYTES = 48 << 20


@contextmanager
def ranks(plan, count):
    """Starts the ranks on loopback, and gives the flags that reach them and their process ids."""
    serve = [cli.BINARY.with_name("troupe-serve"), zoo.model_path("dlrm"), "--plan", plan]
    with ExitStack() as stack:
        processes = []
        for rank in range(count):
            command = [*serve, "--rank", str(rank), "--port", "0", "--threads", "1"]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].terminate)
        addresses = [process.stdout.readline().decode().split()[-1] for process in processes]
        yield ["--plan", str(plan), "--ranks", ",".join(addresses)], [p.pid for p in processes]


@pytest.fixture(name="answers", scope="module")
def answers_of_one_process():
    return {n: cli.run(zoo.model_path("dlrm"), dlrm.make_inputs(n)) for n in (1, 512)}


def test_one_process_matches_onnx_runtime(answers):
    session = onnxruntime.InferenceSession(str(zoo.model_path("dlrm")))
    for batch, ours in answers.items():
        theirs = {"click": session.run(None, dlrm.make_inputs(batch))[0]}
        assert cli.difference(ours, theirs) <= cli.TOLERANCE


@pytest.mark.parametrize("sharding", ["replicated", "table", "column", "row"])
@pytest.mark.parametrize("count", [2, 4])
def test_ranks_give_the_same_answer_in_their_planned_memory(tmp_path, answers, sharding, count):
    model, path = zoo.model_path("dlrm"), tmp_path / "plan.json"
    options = f"--device-type cpu --world-size {count} --sharding {sharding} --min-columns 16"
    plan = cli.report("shard", model, {}, *options.split(), "-o", str(path))
    with ranks(path, count) as (flags, pids):
        for batch, expected in answers.items():
            ours = cli.run(model, dlrm.make_inputs(batch), *flags)
            assert cli.difference(ours, expected) <= 1e-6
        for pid, rank in zip(pids, plan["ranks"], strict=True):
            resident = psutil.Process(pid).memory_info().rss
            print(f"planned {rank['bytes'] / 2**20:.0f} MiB, resident {resident / 2**20:.0f} MiB")
            assert 0.9 * rank["bytes"] <= resident <= 1.1 * rank["bytes"] + BASE_BYTES


@pytest.mark.parametrize("opset", [11, 14, 17])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_each_form_of_embedding_bag_matches_pytorch(tmp_path, opset, mode):
    class Bags(nn.Module):
        def __init__(self):
            super().__init__()
            self.bag = nn.EmbeddingBag(100, 9, mode=mode)
            self.closed = nn.EmbeddingBag(100, 9, mode="sum", include_last_offset=True)

        def forward(self, ids, offsets, weights, matrix):
            return self.bag(ids, offsets[:-1]), self.closed(ids, offsets, weights), self.bag(matrix)

    torch.manual_seed(0)
    inputs = {
        "ids": torch.randint(100, (7,)),
        "offsets": torch.tensor([0, 3, 3, 7]),
        "weights": torch.rand(7),
        "matrix": torch.randint(100, (5, 4)),
    }
    model, path, outputs = Bags(), tmp_path / "model.onnx", ["ragged", "weighted", "fixed"]
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        str(path),
        opset_version=opset,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: {0: name} for name in inputs},
    )
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    ours = cli.run(path, arrays)
    for name, theirs in zip(outputs, model(**inputs), strict=True):
        np.testing.assert_allclose(ours[name], theirs.detach(), atol=1e-6)
    nodes = cli.report("bench", path, arrays, "--seconds", "0.01", "--per-node")["nodes"]
    assert [node["type"] for node in nodes].count("PooledLookup") == 3
    assert "rows of a batch: independent" in cli.call("check", path, {}, "--fetch", "fixed")

"""Runs the commands, pipelines and programs that the manual shows, a page at a time."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import cli
import examples
import numpy as np
import onnx
import pytest
import serving
import skl2onnx
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|yaml|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
VOTE = """inputs: {image: "float[batch,3,224,224]"}
steps:
  vote: {ensemble: [resnet18/model.onnx, resnet50/model.onnx], in: image}
outputs: vote
"""
DOUBT = """inputs: {image: "float[batch,8,8]"}
steps:
  net: {model: model.onnx, in: image}
  sharp: {op: Pow, in: [net.probabilities, 20]}
  logs: {op: Log, in: sharp}
outputs: logs
"""


@pytest.fixture(name="folder", scope="module")
def files_that_the_manual_names(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(examples.SOURCE / "digits", folder, dirs_exist_ok=True)
    shutil.copytree(examples.SOURCE / "digits", folder / "models")
    names = ["minilm", "sst2", "detr", "t5-small", "flan-t5-small", "resnet18", "resnet50"]
    examples.install(folder, "embed.yaml", *names)
    (folder / "sst2-b").symlink_to("sst2")
    (folder / "large.onnx").symlink_to("model.onnx")
    (folder / "reviews.csv").write_text("id,text\n1,A joy.\n2,A bore.\n")
    (folder / "vote.yaml").write_text(VOTE)
    (folder / "doubt.yaml").write_text(DOUBT)

    x, y = load_iris(return_X_y=True)
    iris = LogisticRegression(max_iter=500).fit(x, y)
    onnx.save(skl2onnx.to_onnx(iris, x[:1].astype("float32")), folder / "iris.onnx")
    lookup = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
           dlrm (int64[n] ids) => (float[n,8] y) { y = Gather(table, ids) }"""
    )
    table = np.ones((100, 8), np.float32)
    lookup.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(lookup, folder / "dlrm.onnx")

    image = {"image": np.ones((1, 8, 8), np.float32)}
    trace = ["--trace", str(folder / "old.trace"), "--trace-values", "all"]
    cli.call("run", folder / "model.onnx", image, *trace)
    changed = onnx.load(folder / "model.onnx")
    weight = changed.graph.initializer[0]
    doubled = onnx.numpy_helper.to_array(weight) * 2
    weight.CopyFrom(onnx.numpy_helper.from_array(doubled, weight.name))
    onnx.save(changed, folder / "changed.onnx")
    return folder


def free_port():
    with socket.create_server((serving.HOST, 0)) as listener:
        return str(listener.getsockname()[1])


def wait_until_ready(server):
    for _ in range(600):
        with suppress(OSError):
            return urllib.request.urlopen(f"http://{server.address}/v2/health/ready")
        time.sleep(0.1)
    raise TimeoutError


def shell_lines(language, block):
    lines = block.replace("\\\n", "").splitlines()
    if language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if line.startswith(("troupe", "curl"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_page(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(cli.BINARY.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build" / "python"))
    ports = {port: free_port() for port in ("8000", "9000", "9001", "9002")}
    text = re.sub("|".join(ports), lambda match: ports[match[0]], page.read_text())
    with ExitStack() as servers:
        for language, block in BLOCK.findall(text):
            if language == "yaml" and block.startswith("inputs:"):
                Path("shown.yaml").write_text(block)
                cli.call("check", Path("shown.yaml"), {})
            elif language == "python" and "import" in block:
                subprocess.run([sys.executable, "-c", block], check=True)
            for line in shell_lines(language, block):
                words = shlex.split(line.removesuffix("&"), comments=True)
                if "--rank" in words:
                    servers.enter_context(serving.started(words))
                elif words[0] == "troupe-serve":
                    words += ["--port", ports["8000"], "--allow-control"]
                    wait_until_ready(servers.enter_context(serving.started(words)))
                else:
                    command = line.replace("curl ", "curl --fail ")
                    result = subprocess.run(command, shell=True, capture_output=True, text=True)
                    finds_a_fault = re.search("check-finite|replay|diff", line) is not None
                    assert result.returncode == finds_a_fault, f"{line}\n{result.stderr}"

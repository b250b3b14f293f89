"""Starts servers on loopback, and drives them with many connections from one thread."""

from __future__ import annotations

import json
import selectors
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cli
import numpy as np
import psutil
import zoo

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    port: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def resident_bytes(self) -> int:
        return int(psutil.Process(self.process.pid).memory_info().rss)


@contextmanager
def started(command: Sequence[str | Path]) -> Iterator[Server]:
    """Runs a server whose first line of output ends with its port."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{command[0]} did not start")
            yield Server(process, int(line.rpartition(":")[2]))
        finally:
            if process.poll() is None:
                process.terminate()


@contextmanager
def troupe_serve(*arguments: str | Path) -> Iterator[Server]:
    flags = ["--host", HOST, "--port", "0", "--log-level", "error"]
    with started([cli.BINARY.with_name("troupe-serve"), *flags, *arguments]) as server:
        yield server
    assert server.process.returncode == 0


def post(path: str, body: Any, binary: bytes | None = None) -> bytes:
    """A whole request, with `body` as JSON."""
    text = json.dumps(body).encode()
    fields = f"Host: {HOST}\r\nContent-Length: {len(text) + len(binary or b'')}\r\n"
    if binary is None:
        fields += "Content-Type: application/json\r\n"
    else:
        fields += f"Inference-Header-Content-Length: {len(text)}\r\n"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n".encode() + text + (binary or b"")


def infer(model: str, inputs: cli.Arrays) -> bytes:
    """A request with binary inputs and outputs, as Triton's client makes by default."""
    items = [
        {
            "name": name,
            "datatype": {"float32": "FP32", "int64": "INT64"}[array.dtype.name],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in inputs.items()
    ]
    body = {"inputs": items, "parameters": {"binary_data_output": True}}
    return post(f"/v2/models/{model}/infer", body, b"".join(a.tobytes() for a in inputs.values()))


class Connection:
    """Just enough of a client to cost the machine far less than any server does."""

    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection((HOST, server.port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sent_at = 0.0

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, request: bytes) -> None:
        self.sent_at = time.perf_counter()
        self.socket.sendall(request)

    def receive(self) -> tuple[int, bytes]:
        received = bytearray()
        while (end := received.find(b"\r\n\r\n") + 4) < 4:
            received += self.read()
        length = int(received[:end].lower().partition(b"content-length:")[2].split()[0])
        while len(received) < end + length:
            received += self.read()
        if len(received) > end + length:
            raise RuntimeError("the server sent more than one response")
        return int(received[9:12]), bytes(received[end:])

    def read(self) -> bytes:
        if block := self.socket.recv(1 << 16):
            return block
        raise ConnectionError("the server closed the connection")

    def ask(self, request: bytes) -> bytes:
        self.send(request)
        status, body = self.receive()
        if status != 200:
            raise RuntimeError(f"the server answered {status}: {body!r}")
        return body


def closed_loop(
    server: Server, requests: Sequence[bytes], clients: int
) -> tuple[float, list[float]]:
    """Sends every request, `clients` at a time. Returns the seconds that all and each took."""
    waiting = list(reversed(requests))
    latencies: list[float] = []
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        start = time.perf_counter()
        for _ in range(clients):
            connection = stack.enter_context(Connection(server))
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.send(waiting.pop())
        while len(latencies) < len(requests):
            for key, _ in selector.select():
                status, body = key.data.receive()
                if status != 200:
                    raise RuntimeError(f"the server answered {status}: {body!r}")
                latencies.append(time.perf_counter() - key.data.sent_at)
                if waiting:
                    key.data.send(waiting.pop())
        seconds = time.perf_counter() - start
    return seconds, latencies


def ort_embedder(threads: int) -> Callable[[list[str]], cli.Array]:
    """What the embedding pipeline computes, with `tokenizers`, ONNX Runtime and NumPy."""
    import onnxruntime
    import tokenizers

    model = zoo.model_path("minilm")
    tokenizer = tokenizers.Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(model), options)

    def embed(texts: list[str]) -> cli.Array:
        rows = [tokenizer.encode(texts[0])] if len(texts) == 1 else tokenizer.encode_batch(texts)
        ids = np.array([row.ids for row in rows])
        mask = np.array([row.attention_mask for row in rows])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (session.run(None, inputs)[0] * mask[..., None].astype(np.float32)).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    return embed

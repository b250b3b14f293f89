"""ONNX Runtime as people deploy it, in a process of its own, for bench_serve.py."""

from __future__ import annotations

import asyncio
import base64
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import serving
import uvicorn
from fastapi import FastAPI, Request, Response


def serve(runs: int, threads: int) -> None:
    """Answers /v1/embeddings with `runs` runs at a time, each on `threads` threads."""
    embed = serving.ort_embedder(threads)
    pool = ThreadPoolExecutor(runs)

    async def embeddings(request: Request) -> Response:
        text = json.loads(await request.body())["input"]
        vectors = await asyncio.get_running_loop().run_in_executor(pool, embed, [text])
        encoded = base64.b64encode(vectors.tobytes()).decode()
        item = {"object": "embedding", "index": 0, "embedding": encoded}
        return Response(
            json.dumps({"object": "list", "data": [item]}), 200, None, "application/json"
        )

    app = FastAPI()
    app.add_api_route("/v1/embeddings", embeddings, methods=["POST"])
    listener = socket.create_server((serving.HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving at {serving.HOST}:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def hold(folder: Path, threads: int, shared: bool) -> None:
    """Runs each NUMBER.NAME.npz on NAME.onnx, and prints the most that the process grew by."""
    process = psutil.Process()
    before = process.memory_info().rss
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if shared:
        arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
        onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(0, -1, -1, -1))
        options.add_session_config_entry("session.use_env_allocators", "1")
    sessions = {
        p.stem: onnxruntime.InferenceSession(str(p), options) for p in folder.glob("*.onnx")
    }
    most = 0
    for path in sorted(folder.glob("*.npz")):
        sessions[path.name.split(".")[1]].run(None, dict(np.load(path)))
        most = max(most, process.memory_info().rss)
    print(most - before)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]), int(sys.argv[3]))
    else:
        hold(Path(sys.argv[2]), int(sys.argv[3]), sys.argv[1] == "shared")

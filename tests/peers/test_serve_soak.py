"""The embedding pipeline at three times its capacity, with every kind of trouble at once."""

from __future__ import annotations

import base64
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import examples
import numpy as np
import serving
from sentences import sentences

SECONDS = float(os.environ.get("TROUPE_SOAK_SECONDS", 120))
QUEUE = 32
RELOADS = 12


def request(text: object) -> bytes:
    return serving.post("/v1/embeddings", {"input": text, "encoding_format": "base64"})


@dataclass
class Soak:
    server: serving.Server
    texts: list[str]
    # The pipeline's two versions put different prefixes before the texts.
    expected: list[np.ndarray]
    stopping: threading.Event = field(default_factory=threading.Event)

    def attempt(self, seed: int) -> str:
        chance = random.Random(seed)
        roll = chance.random()
        # A request of 40 is cut into slices, which must all come from one version.
        rows = chance.choices(range(len(self.texts)), k=40 if roll > 0.995 else 1)
        bad = roll < 0.03
        sent = request([7] if bad else [self.texts[row] for row in rows])
        try:
            with serving.Connection(self.server) as connection:
                if 0.03 <= roll < 0.06:
                    connection.send(sent[: chance.choice([len(sent) // 2, len(sent)])])
                    return "left"
                connection.send(sent)
                status, body = connection.receive()
        except ConnectionError:
            return "refused" if self.stopping.is_set() else "dropped"
        if status == 503 or (status == 400 and bad):
            return "refused" if status == 503 else "rejected"
        if status != 200 or bad:
            return f"{status}: {body!r}"
        vectors = [
            np.frombuffer(base64.b64decode(item["embedding"]), "f4")
            for item in json.loads(body)["data"]
        ]
        right = [np.allclose(vectors, version[rows], atol=1e-5) for version in self.expected]
        return f"version {right.index(True)}" if any(right) else "wrong"

    def reload(self, pipeline: Path, versions: list[str]) -> list[int]:
        """Returns the resident bytes before each reload. Every third file is half copied."""
        sizes = []
        for turn in range(RELOADS):
            time.sleep(SECONDS / (RELOADS + 1))
            sizes.append(self.server.resident_bytes())
            text, whole = versions[(turn + 1) % 2], turn % 3 != 2
            pipeline.write_text(text if whole else text[: text.index("normalize")])
            with serving.Connection(self.server) as connection:
                connection.send(serving.post("/v2/repository/models/embed/load", {}))
                assert connection.receive()[0] == (200 if whole else 400)
        return sizes


def test_soak(tmp_path: Path) -> None:
    texts = sentences(200)
    embed = serving.ort_embedder(1)
    expected = [np.array([embed([prefix + t])[0] for t in texts]) for prefix in ("", "query: ")]
    pipeline = examples.install(tmp_path, "embed.yaml", "minilm")
    plain = pipeline.read_text()
    versions = [plain, plain.replace("max_length:", 'prefix: "query: ", max_length:')]
    with (
        serving.troupe_serve(pipeline, "--allow-control", "--max-queue", str(QUEUE)) as server,
        ThreadPoolExecutor(3 * QUEUE) as pool,
    ):
        seconds, _ = serving.closed_loop(server, [request(text) for text in texts * 2], QUEUE)
        rate = 3 * 2 * len(texts) / seconds
        soak = Soak(server, texts, expected)
        reloads = pool.submit(soak.reload, pipeline, versions)
        attempts = []
        start = time.perf_counter()
        while server.process.poll() is None:
            attempts.append(pool.submit(soak.attempt, len(attempts)))
            time.sleep(max(0, start + len(attempts) / rate - time.perf_counter()))
            if reloads.done() and not soak.stopping.is_set():
                soak.stopping.set()
                server.process.terminate()
    outcomes = Counter(attempt.result() for attempt in attempts)
    sizes = [size >> 20 for size in reloads.result()]
    print(f"{rate:.0f} requests/s offered: {dict(outcomes)}; resident MiB: {sizes}")
    assert set(outcomes) == {"version 0", "version 1", "refused", "rejected", "left"}
    third = RELOADS // 3
    assert np.median(sizes[-third:]) < np.median(sizes[third : 2 * third]) + 16

"""What the tests and the benchmark of the `generate` step share."""

from __future__ import annotations

import json
import random
from pathlib import Path
from typing import Any

import cli
import numpy as np
import zoo

FORTUNES = Path("/usr/share/games/fortunes")
PREFIX = "translate English to German: "
Tokens = list[int]


def folder(name: str) -> Path:
    return zoo.model_path(name).parent


def sentences(count: int) -> list[str]:
    """A seeded sample of the one-sentence sayings in Debian's `fortunes`."""
    names = ["wisdom", "science", "literature", "people", "computers", "work"]
    items = [item for name in names for item in (FORTUNES / name).read_text().split("\n%\n")]
    texts = sorted({" ".join(item.split("\t-- ")[0].split()) for item in items})
    plain = [t for t in texts if 6 <= t.count(" ") < 25 and t.count(".") == 1 and t[-1] == "."]
    return random.Random(0).sample(plain, count)


def encode(name: str, texts: list[str]) -> list[Tokens]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder(name) / "tokenizer.json"))
    return [tokenizer.encode(text).ids for text in texts]


def padded(rows: list[Tokens]) -> cli.Arrays:
    mask = np.arange(max(map(len, rows))) < np.array([len(row) for row in rows])[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def until(end: int, row: Any) -> Tokens:
    tokens = [int(token) for token in row]
    return tokens[: tokens.index(end) + 1] if end in tokens else tokens


def write_pipeline(path: Path, members: list[Path], speech: bool = False, **options: Any) -> Path:
    """A pipeline from tokens to tokens. JSON is a form of YAML."""
    inputs = {"input_ids": "int64[batch,source]", "attention_mask": "int64[batch,source]"}
    if speech:
        inputs = {"input_features": "float32[batch,80,3000]"}
    step = {"generate": list(map(str, members)), "in": {name: name for name in inputs}, **options}
    names = ["tokens", "scores", "token_scores", "finished"] + ["attention"] * ("attention" in step)
    outputs = {name: f"search.{name}" for name in names}
    path.write_text(json.dumps({"inputs": inputs, "steps": {"search": step}, "outputs": outputs}))
    return path

"""Runs the pipelines of models/examples, with the models of the cache beside them."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import cli
import zoo

SOURCE = Path(__file__).parents[2] / "models" / "examples"


def install(folder: Path, pipeline: str, *models: str) -> Path:
    for file in SOURCE.glob("*.yaml"):
        shutil.copy(file, folder)
    for name in models:
        (folder / name).symlink_to(zoo.model_path(name).parent)
    return folder / pipeline


def run_rows(pipeline: Path, lines: list[str], *flags: str) -> list[dict[str, Any]]:
    file = pipeline.with_name("rows.txt")
    file.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    printed = cli.call("run", pipeline, {}, "--rows", str(file), *flags)
    return [json.loads(line) for line in printed.splitlines()]

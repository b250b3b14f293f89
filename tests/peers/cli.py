"""Drives the troupe command as a user would."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

Array = np.ndarray[Any, Any]
Arrays = dict[str, Array]
BINARY = Path(os.environ.get("TROUPE_BINARY", Path(__file__).parents[2] / "build/bin/troupe"))
# The largest difference allowed from a peer, as a share of the output's largest magnitude.
TOLERANCE = 1e-4


def call(command: str, model: Path, inputs: Arrays, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(BINARY), command, str(model), *flags]
        for index, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/{index}.npy", array)
            arguments += ["-i", f"{name}=@{folder}/{index}.npy"]
        result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"troupe exited with {result.returncode}: {result.stderr}")
    return result.stdout


def report(command: str, model: Path, inputs: Arrays, *flags: str) -> dict[str, Any]:
    return dict(json.loads(call(command, model, inputs, "--json", *flags)))


def run(model: Path, inputs: Arrays, *flags: str) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        call("run", model, inputs, "-o", folder, *flags)
        return {unquote(path.stem): np.load(path) for path in Path(folder).iterdir()}


def difference(ours: Arrays, theirs: Arrays) -> float:
    """The largest difference in any output, as a share of that output's largest magnitude."""
    shapes = [{name: array.shape for name, array in side.items()} for side in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the outputs are {shapes[0]}, but should be {shapes[1]}")
    shares = [
        np.abs(ours[name].astype(float) - array).max() / (np.abs(array).max() or 1)
        for name, array in theirs.items()
        if array.size
    ]
    return float(np.max([0, *shares]))

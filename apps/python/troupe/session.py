"""ONNX Runtime's interface, over an engine and a predictor."""

from __future__ import annotations

import enum
import functools
import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._native import Engine, NodeArg, Predictor
from .errors import Unsupported

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only these two have an effect. ONNX Runtime's other options may be set, and are ignored."""

    intra_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts and ignores one of ONNX Runtime's own settings."""


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


@functools.cache
def shared_engine(threads: int, fuse: bool) -> Engine:
    return Engine(threads=threads, fuse=fuse)


class InferenceSession:
    """An ONNX model or a pipeline. Sessions with equal options share one pool and one arena."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
    ) -> None:
        names = [name if isinstance(name, str) else name[0] for name in providers or [CPU]]
        if CPU not in names:
            raise Unsupported(f"Troupe runs only on CPUs, so providers must include {CPU}")
        options = sess_options or SessionOptions()
        fuse = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options = (options.intra_op_num_threads, fuse)
        in_memory = isinstance(path_or_bytes, bytes)
        self._source = path_or_bytes if in_memory else os.path.abspath(path_or_bytes)
        self._open()

    def _open(self) -> None:
        self._outputs = self._predictor.outputs
        self._has_classes = any(output.class_names for output in self._outputs)
        _sessions.add(self)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        engine = shared_engine(*self._options)
        if not isinstance(self._source, bytes):
            return engine.compile(self._source)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(self._source)
            return engine.compile(path)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: dict[str, Any],
        run_options: object = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them. `timeout` is in seconds."""
        results = self._predictor.run(output_names, input_feed, timeout)
        return self._zip_classes(output_names, results) if self._has_classes else results

    def _zip_classes(self, names: Sequence[str] | None, results: list[Any]) -> list[Any]:
        """Makes a dictionary of each row of a classifier's scores, as ZipMap does."""
        ports = {output.name: output for output in self._outputs}
        numbered = not any(port.type == "tensor(string)" for port in self._outputs)
        for i, name in enumerate(names or ports):
            if classes := ports[name].class_names:
                digits = numbered and all(text.lstrip("-").isdecimal() for text in classes)
                keys = [int(text) if digits else text for text in classes]
                rows = results[i].reshape(-1, len(keys)).tolist()
                results[i] = [dict(zip(keys, row, strict=True)) for row in rows]
        return results

    def get_inputs(self) -> list[NodeArg]:
        return self._predictor.inputs

    def get_outputs(self) -> list[NodeArg]:
        return self._predictor.outputs

    def get_providers(self) -> list[str]:
        return [CPU]

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self._source, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._source, self._options = state["source"], state["options"]
        self._open()


_sessions: weakref.WeakSet[InferenceSession] = weakref.WeakSet()


def _forget_engines() -> None:
    """A forked child has none of its parent's threads, so its sessions compile again when used."""
    shared_engine.cache_clear()
    for session in _sessions:
        vars(session).pop("_predictor", None)


os.register_at_fork(after_in_child=_forget_engines)

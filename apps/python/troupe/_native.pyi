from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

version: str

def set_log_level(level: str) -> None:
    """One of "trace", "debug", "info", "warn" (the default), "error" and "off"."""

class NodeArg:
    """One of a model's inputs or outputs."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def shape(self) -> list[int | str | None]: ...
    @property
    def class_names(self) -> list[str] | None: ...

class Predictor:
    """A compiled model, which any number of threads may call at once."""

    @property
    def inputs(self) -> list[NodeArg]: ...
    @property
    def outputs(self) -> list[NodeArg]: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: dict[str, Any],
        timeout: float | None = None,
    ) -> list[Any]: ...

class Engine:
    """One thread pool and one arena, shared by every model that it compiles."""

    def __init__(
        self,
        *,
        threads: int = 0,
        memory_budget: int | None = None,
        fuse: bool = True,
        reuse: bool = True,
        sequential: bool = False,
        check_finite: bool = False,
        trace: str | PathLike[str] | None = None,
        precision: Literal["fp32", "bf16"] = "fp32",
    ) -> None: ...
    def compile(
        self, path: str | PathLike[str], outputs: Sequence[str] | None = None
    ) -> Predictor: ...
    def flush_trace(self) -> None: ...
    @property
    def threads(self) -> int: ...

"""Troupe runs ONNX models and YAML pipelines on CPUs.

    import troupe as ort

    outputs = ort.InferenceSession("model.onnx").run(None, {"x": array})
"""

from ._native import Engine, NodeArg, Predictor, set_log_level, version
from .errors import DeadlineExceeded, Error, InvalidArgument, OutOfMemory, Unavailable, Unsupported
from .session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
    get_device,
)

__version__ = version
__all__ = [
    "DeadlineExceeded",
    "Engine",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "NodeArg",
    "OutOfMemory",
    "Predictor",
    "SessionOptions",
    "Unavailable",
    "Unsupported",
    "get_available_providers",
    "get_device",
    "set_log_level",
]

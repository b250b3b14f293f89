"""Runs one model in a peer engine, in whichever Python environment holds that engine.

Usage: peer.py ENGINE MODEL INPUTS.npz THREADS OUTPUTS.npz. It saves the outputs and prints the
engine's name and version. Then, for each number of seconds that it reads, it prints the median
time of a run in milliseconds.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray[Any, Any]]
Session = tuple[str, Arrays, Callable[[], Any]]


def open_onnxruntime(model: str, inputs: Arrays, threads: int) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    # Bound inputs and outputs take Python's conversions out of the time.
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name in names:
        binding.bind_output(name)
    return f"ORT {onnxruntime.__version__}", outputs, lambda: session.run_with_iobinding(binding)


def open_openvino(model: str, inputs: Arrays, threads: int) -> Session:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    # Compiling may give an output the name of another tensor.
    names = [port.any_name for port in network.outputs]
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    outputs = dict(zip(names, request.infer(inputs).to_tuple(), strict=True))
    version = openvino.__version__.split("-")[0]
    return f"OpenVINO {version}", outputs, lambda: request.infer(share_outputs=True)


def median_ms(run: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> None:
    engine, model, inputs, threads, outputs = sys.argv[1:]
    opener = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}[engine]
    title, results, run = opener(model, dict(np.load(inputs)), int(threads))
    np.savez(outputs, **results)
    print(title, flush=True)
    for line in sys.stdin:
        median_ms(run, float(line) / 5)
        print(median_ms(run, float(line)), flush=True)


if __name__ == "__main__":
    main()

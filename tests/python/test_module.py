"""The Python package, as the build leaves it in build/python."""

from __future__ import annotations

import gc
import multiprocessing
import pickle
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import troupe

DIGITS = Path(__file__).parents[2] / "models" / "examples" / "digits"
SPIN = """(int64 n, bool yes, float[64,64] x) => (float[64,64] y) {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[64,64] v) => (bool c, float[64,64] w) {
      product = MatMul(v, v)  w = Softmax(product) }> }"""


def model(graph: str) -> bytes:
    header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]> g '
    return bytes(onnx.parser.parse_model(header + graph).SerializeToString())


def echo(kind: str) -> troupe.InferenceSession:
    return troupe.InferenceSession(model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"))


def spin_feeds(turns: int) -> dict[str, Any]:
    return {"n": turns, "yes": True, "x": np.ones((64, 64), np.float32)}


def test_a_pipeline_takes_the_bytes_of_files() -> None:
    session = troupe.InferenceSession(DIGITS / "ensemble.yaml")
    pictures = [(DIGITS / f"{n}.png").read_bytes() for n in (1, 2, 3)]
    confidence, joint = session.run(["confidence", "joint"], {"picture": pictures})
    assert joint.tolist() == [1, 2, 3]
    assert confidence.dtype == np.float32


def test_ports_read_as_in_onnx_runtime() -> None:
    options = troupe.SessionOptions()
    options.intra_op_num_threads = 1
    options.execution_mode = troupe.ExecutionMode.ORT_SEQUENTIAL
    providers = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    session = troupe.InferenceSession(str(DIGITS / "model.onnx"), options, providers=providers)
    [image] = session.get_inputs()
    assert (image.name, image.type, image.shape) == ("image", "tensor(float)", ["batch", 8, 8])
    assert {port.name for port in session.get_outputs()} == {"digit", "probabilities"}
    with pytest.raises(troupe.Unsupported, match="only on CPUs"):
        troupe.InferenceSession(DIGITS / "model.onnx", providers=["CUDAExecutionProvider"])


@pytest.mark.parametrize(
    "dtype",
    "float32 float64 float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split(),
)
def test_arrays_of_any_order_keep_their_elements(dtype: str) -> None:
    session = echo({"float32": "float", "float64": "double"}.get(dtype, dtype) + "[m,n]")
    x = (np.arange(24).reshape(4, 6) % 5).astype(dtype)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), dtype, offset=1).reshape(4, 6)
    swapped = x.astype(x.dtype.newbyteorder(">"))
    for array in (x, x.T, x[::-1, ::2], x[:0], unaligned, swapped):
        [y] = session.run(None, {"x": array})
        assert y.dtype == dtype
        assert np.array_equal(y, array)


def test_outputs_are_the_callers_and_are_not_copied() -> None:
    x = np.ones(1 << 18, np.float32)
    session = echo("float[n]")
    [first] = session.run(None, {"x": x})
    assert not first.flags.owndata
    first += 1
    [second] = session.run(None, {"x": x})
    del session
    gc.collect()
    assert (first == 2).all() and (second == 1).all() and (x == 1).all()


def test_lists_strings_sequences_and_maps() -> None:
    assert echo("float[n]").run(None, {"x": [1, 2.5]})[0].tolist() == [1, 2.5]
    assert echo("int32[n]").run(None, {"x": []})[0].dtype == np.int32
    assert echo("float").run(None, {"x": np.float32(3)})[0].shape == ()
    texts = [["naïve", ""], ["a\0", "\udcff"]]
    assert echo("string[m,n]").run(None, {"x": texts})[0].tolist() == texts
    assert echo("string[n]").run(None, {"x": np.array(["é"])})[0].tolist() == ["é"]
    items = echo("seq(float[n])").run(None, {"x": [np.ones(2, np.float32), [3]]})[0]
    assert [item.tolist() for item in items] == [[1, 1], [3]]
    vectorize = """(map(string, float) x) => (float[1,2] y) {
        y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (x) }"""
    [row] = troupe.InferenceSession(model(vectorize)).run(None, {"x": {"b": 2.0}})
    assert row.tolist() == [[0, 2]]


def test_zipmap_gives_dictionaries_in_a_session_and_a_tensor_otherwise(tmp_path: Path) -> None:
    path = tmp_path / "zip.onnx"
    path.write_bytes(
        model(
            """(float[n,2] x) => (seq(map(int64, float)) y) {
                 y = ai.onnx.ml.ZipMap <classlabels_int64s = [-1, 7]> (x) }"""
        )
    )
    feeds = {"x": [[0.25, 0.75]]}
    assert troupe.InferenceSession(path).run(None, feeds) == [[{-1: 0.25, 7: 0.75}]]
    assert troupe.Engine().compile(path).run(None, feeds)[0].tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    ("kind", "feeds", "message"),
    [
        ("float[n]", {}, '"x"'),
        ("float[n]", {"z": [1]}, '"z"'),
        ("float[n]", {"x": np.ones(2)}, "float64"),
        ("float[n]", {"x": [[1], [2]]}, r"\[2,1\]"),
        ("float[n]", {"x": [[1], [2, 3]]}, 'input "x"'),
        ("float[n]", {"x": ["one"]}, "not numbers"),
        ("float[n]", {"x": np.ones(2, np.complex64)}, "not numbers"),
        ("int64[n]", {"x": [1.5]}, "float64"),
        ("int8[n]", {"x": [300]}, "int64"),
        ("string[n]", {"x": [1]}, "not text"),
    ],
)
def test_a_wrong_input_is_named(kind: str, feeds: dict[str, Any], message: str) -> None:
    with pytest.raises(troupe.InvalidArgument, match=message):
        echo(kind).run(None, feeds)


def test_errors_have_their_kinds() -> None:
    with pytest.raises(troupe.InvalidArgument, match="missing.onnx"):
        troupe.InferenceSession("missing.onnx")
    with pytest.raises(troupe.DeadlineExceeded):
        troupe.InferenceSession(model(SPIN)).run(None, spin_feeds(10**12), timeout=0.02)
    with pytest.raises(troupe.OutOfMemory):
        troupe.Engine(memory_budget=100).compile(DIGITS / "model.onnx")


def test_precision_is_checked() -> None:
    assert troupe.Engine(precision="bf16").compile(DIGITS / "model.onnx").outputs
    with pytest.raises(troupe.InvalidArgument, match='"fp32" or "bf16", not "int4"'):
        troupe.Engine(precision="int4")


def test_a_run_releases_the_gil() -> None:
    session = troupe.InferenceSession(model(SPIN))
    begun = threading.Event()

    def spin() -> None:
        begun.set()
        with pytest.raises(troupe.DeadlineExceeded):
            session.run(None, spin_feeds(10**12), timeout=1)

    thread = threading.Thread(target=spin)
    thread.start()
    begun.wait()
    turns = 0
    while thread.is_alive():
        time.sleep(0.001)
        turns += 1
    assert turns > 20


def test_a_forked_child_gets_a_working_session_or_a_clear_error() -> None:
    session = troupe.InferenceSession(model(SPIN))
    [expected] = session.run(None, spin_feeds(3))
    predictors = [troupe.Engine().compile(DIGITS / "model.onnx")]
    done = threading.Event()

    def keep_busy() -> None:
        while not done.is_set():
            session.run(None, spin_feeds(50))

    def child() -> None:
        assert np.array_equal(session.run(None, spin_feeds(3))[0], expected)
        with pytest.raises(troupe.Error, match="before this process forked"):
            predictors.pop().run(None, {"image": np.zeros((1, 8, 8), np.float32)})
        gc.collect()

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        for _ in range(10):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0
    finally:
        done.set()
        thread.join()


def test_a_session_can_be_pickled() -> None:
    assert pickle.loads(pickle.dumps(echo("float[n]"))).run(None, {"x": [1]})[0].tolist() == [1]

"""A full disk, a closed pipe or Ctrl-C leaves no half-written file in place of a good one."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARIES = ROOT / "build" / "bin"
RUN = "troupe run model.onnx -i image=@digit.json"


def words(command: str) -> list[str]:
    binary, *arguments = command.split()
    return [str(BINARIES / binary), *arguments]


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fill_the_disk() -> None:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


def heed_ctrl_c() -> None:
    """A shell has its background jobs ignore SIGINT, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copytree(ROOT / "models/examples/digits", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("tables.yaml").write_text("tables: [{name: a, rows: 9, width: 4}]")
    Path("rows.txt").write_text("2.png\n" * 20000)
    subprocess.run(words(f"{RUN} --trace a.trace"), check=True, capture_output=True)


@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} -o results",
        f"{RUN} --trace b.trace",
        f"{RUN} --trace b.trace --trace-keep 2",
        "troupe export model.onnx -o copy.onnx",
        "troupe shard tables.yaml --device-type cpu --world-size 2 -o plan.json",
        "troupe-trace view a.trace",
        "troupe-trace export a.trace -o a.json",
    ],
)
def test_a_full_disk_keeps_the_old_file(command: str) -> None:
    subprocess.run(words(command), check=True, capture_output=True)
    before = contents()
    result = subprocess.run(words(command), capture_output=True, preexec_fn=fill_the_disk)
    assert result.returncode == 1
    assert b"cannot write" in result.stderr
    assert contents() == before


@pytest.mark.parametrize(
    "command", [RUN, "troupe run ensemble.yaml --rows rows.txt", "troupe-trace show a.trace"]
)
def test_output_that_cannot_be_written_is_an_error(command: str) -> None:
    with open("/dev/full", "wb") as full:
        result = subprocess.run(words(command), stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"No space left" in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGPIPE, signal.SIGINT])
def test_rows_stop_quietly_and_their_trace_opens(ending: signal.Signals) -> None:
    command = words("troupe run ensemble.yaml --rows rows.txt --trace a.trace --trace-every 99")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c
    ) as process:
        assert b'"joint"' in process.stdout.readline()
        process.send_signal(ending) if ending == signal.SIGINT else process.stdout.close()
        assert process.wait() == -ending
        assert process.stderr.read() == b""
    assert subprocess.run(words("troupe-trace show a.trace"), capture_output=True).returncode == 0


def test_an_output_keeps_its_link_and_its_permissions() -> None:
    Path("private.json").touch(0o600)
    Path("link.json").symlink_to("private.json")
    subprocess.run(words("troupe-trace export a.trace -o link.json"), check=True)
    assert Path("link.json").is_symlink()
    assert Path("private.json").stat().st_mode & 0o777 == 0o600
    assert b"traceEvents" in Path("private.json").read_bytes()


def test_a_read_only_trace_is_replaced_by_one_that_can_grow() -> None:
    Path("a.trace").chmod(0o400)
    subprocess.run(words(f"{RUN} --trace a.trace"), check=True, capture_output=True)
    assert Path("a.trace").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced() -> None:
    os.mkfifo("pipe")
    with subprocess.Popen(words("troupe export model.onnx -o pipe")) as process:
        assert len(Path("pipe").read_bytes()) > 1000
        assert process.wait() == 0
    assert Path("pipe").is_fifo()


def test_a_log_behind_standard_output_is_appended_to() -> None:
    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        subprocess.run(words("troupe-trace export a.trace -o /dev/stdout"), stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\n{")

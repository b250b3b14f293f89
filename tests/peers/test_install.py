"""Installs Troupe in each of the documented ways, and uses it outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """#include <iostream>
#include <troupe/troupe.hpp>

static troupe::Engine engine;

int main(int, char** argv) {
  auto predictor = engine.compile(troupe::load(argv[1]));
  const std::vector<float> ink(3 * 64);
  std::cout << describe(predictor.run({troupe::Tensor::borrow({3, 8, 8}, ink)})["probabilities"]);
  try {
    predictor.run({});
  } catch (const troupe::Error&) {
    std::cout << ", and an error";
  }
}
"""


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


def check_runs_on_debian_12(binary):
    """Its libstdc++ is GCC 12's."""
    needed = run("objdump", "--private-headers", binary, cwd=ROOT)
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", needed))) <= 30
    assert max(map(int, re.findall(r"CXXABI_1\.3\.(\d+)", needed))) <= 13


@pytest.fixture(name="deb", scope="module")
def debian_package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "-B", folder, cwd=ROOT / "build")
    return next(folder.glob("troupe_*.deb"))


@pytest.fixture(name="prefix", params=["deb", "cmake"])
def installed(request, deb, tmp_path):
    if request.param == "deb":
        run("dpkg-deb", "--extract", deb, tmp_path, cwd=tmp_path)
    else:
        run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "usr", cwd=tmp_path)
    return tmp_path / "usr"


def test_the_binaries_run_the_demo(prefix):
    digits = prefix / "share/troupe/examples/digits"
    printed = run(prefix / "bin/troupe", "run", "ensemble.yaml", "-i", "picture=@2.png", cwd=digits)
    assert "joint: int64[1] = [2]" in printed
    for binary in [*prefix.glob("bin/*"), next(prefix.rglob("libtroupe.so"))]:
        check_runs_on_debian_12(binary)


def test_a_project_finds_the_library(prefix, tmp_path):
    lists = re.search(r"```cmake\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)[1]
    (tmp_path / "CMakeLists.txt").write_text(lists)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    model = prefix / "share/troupe/examples/digits/model.onnx"
    assert run("build/digits", model, cwd=tmp_path) == "float32[3,10], and an error"


def test_the_package_depends_on_every_library_that_it_links(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends", cwd=ROOT).strip().split(", ")
    provided = {Path(path).name for path in run("dpkg", "--listfiles", *depends, cwd=ROOT).split()}
    headers = run("objdump", "--private-headers", "build/bin/troupe-serve", cwd=ROOT)
    assert set(re.findall(r"NEEDED +(\S+)", headers)) <= provided


def test_pip_installs_from_a_git_url(tmp_path, monkeypatch):
    monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    digits = ROOT / "models/examples/digits"
    program = f"""import troupe
picture = open({str(digits / "2.png")!r}, "rb").read()
session = troupe.InferenceSession({str(digits / "ensemble.yaml")!r})
print(session.run(["joint"], {{"picture": [picture]}})[0])"""
    assert run("venv/bin/python", "-c", program, cwd=tmp_path) == "[2]\n"
    package = next(tmp_path.glob("venv/lib/*/site-packages/troupe"))
    assert (package / "_native.pyi").exists() and (package / "py.typed").exists()
    check_runs_on_debian_12(next(package.glob("*.so")))

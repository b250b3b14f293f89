"""Times translation with t5-small against CTranslate2 and Optimum, in fp32.

Each round takes other sentences, and every engine translates them in turn. A figure is the median
over the rounds. CTranslate2 stops a beam search once as many sequences have ended as there are
beams, so the others are given `early_stopping`, which does the same.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import cli
import generation
import zoo
from generation import Tokens

STEPS = 64
# Titles, with the beam and the batch size.
CASES = {
    "greedy, one sentence": (1, 1),
    "beam 4, one sentence": (4, 1),
    "beam 4, 16 sentences": (4, 16),
}
ENSEMBLE = ["t5-small", "flan-t5-small"]


def converted() -> Path:
    """t5-small in CTranslate2's format."""
    folder = zoo.CACHE / "models" / "t5-small-ctranslate2"
    if not folder.exists():
        converter = Path(sys.executable).with_name("ct2-transformers-converter")
        unfinished = folder.with_name(folder.name + ".partial")
        source = zoo.TRANSFORMERS["t5-small"][0]
        subprocess.run(
            [converter, "--model", source, "--output_dir", unfinished, "--force"], check=True
        )
        unfinished.rename(folder)
    return folder


class Peer:
    def __init__(
        self, python: Path, engine: str, folder: Path, threads: int, stack: ExitStack
    ) -> None:
        script = Path(__file__).with_name("generation_peer.py")
        command = [str(python), str(script), engine, str(folder), str(threads)]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.title = self.read()

    def read(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return line.strip()
        raise RuntimeError(f"{self.process.args!r} failed")

    def translate(self, rows: list[Tokens], beam: int) -> tuple[list[Tokens], float]:
        job = {"rows": rows, "beam": beam, "steps": STEPS}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        answer = json.loads(self.read())
        time.sleep(0.1)  # Its threads spin for a while after its last run.
        return answer["tokens"], answer["ms"]


def translate(
    names: list[str], rows: list[Tokens], beam: int, threads: int
) -> tuple[list[Tokens], float]:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = generation.write_pipeline(
            Path(folder) / "search.yaml",
            [generation.folder(name) for name in names],
            beam=beam,
            max_new_tokens=STEPS,
            early_stopping=True,
        )
        inputs = generation.padded(rows)
        flags = ("--threads", str(threads))
        tokens = [generation.until(1, row) for row in cli.run(pipeline, inputs, *flags)["tokens"]]
        return tokens, cli.report("bench", pipeline, inputs, "--seconds", "0.3", *flags)["p50_ms"]


def batches(size: int, rounds: int) -> list[list[Tokens]]:
    texts = [generation.PREFIX + text for text in generation.sentences(size * rounds)]
    rows = generation.encode("t5-small", texts)
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def compare(title: str, peers: list[Peer], rounds: int, threads: int) -> None:
    beam, size = CASES[title]
    rates = []
    ratios: list[list[float]] = [[] for _ in peers]
    equal = [0 for _ in peers]
    for rows in batches(size, rounds):
        ours, ms = translate(["t5-small"], rows, beam, threads)
        rates.append(sum(map(len, ours)) / ms * 1000)
        for index, peer in enumerate(peers):
            theirs, their_ms = peer.translate(rows, beam)
            ratios[index].append(their_ms / ms)
            equal[index] += sum(a == b for a, b in zip(ours, theirs, strict=True))
    # CTranslate2 counts a sequence's length differently, so a few of its beams end otherwise.
    if min(equal) < size * rounds / 2:
        raise RuntimeError(f"{title}: of {size * rounds} translations, the peers share {equal}")
    cells = "".join(
        f" {statistics.median(ratio):.2f} ({same}/{size * rounds}) |"
        for ratio, same in zip(ratios, equal, strict=True)
    )
    print(f"| {title} | {statistics.median(rates):.0f} |{cells}", flush=True)


def scale(title: str, rounds: int) -> None:
    beam, size = CASES[title]
    samples = []
    for rows in batches(size, rounds):
        (tokens, one), (_, two) = (translate(ENSEMBLE, rows, beam, threads) for threads in (1, 2))
        count = sum(map(len, tokens)) * 1000
        samples.append((count / one, count / two, one / two))
    one, two, ratio = (statistics.median(column) for column in zip(*samples, strict=True))
    print(f"| {title} | {one:.0f} | {two:.0f} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench generate", description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only the rows that contain one of these")
    parser.add_argument("--table", choices=["peers", "ensemble"], help="print only this table")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    titles = [title for title in CASES if any(part in title for part in options.only or [""])]
    if options.table != "ensemble":
        with ExitStack() as stack:
            engines = [
                (Path(sys.executable), "ctranslate2", converted()),
                (zoo.CACHE / "newest" / "bin" / "python", "ctranslate2", converted()),
                (Path(sys.executable), "optimum", generation.folder("t5-small")),
            ]
            peers = [Peer(*engine, options.threads, stack) for engine in engines]
            print("Each peer's time over Troupe's, and how many translations are the same.\n")
            columns = "".join(f" {peer.title} |" for peer in peers)
            print(f"| t5-small | Troupe tokens/s |{columns}\n|---|{'--:|' * (1 + len(peers))}")
            for title in titles:
                compare(title, peers, options.rounds, options.threads)
    if options.table != "peers":
        print(f"\n| {' + '.join(ENSEMBLE)} | tokens/s, 1 thread | 2 threads | ratio |")
        print("|---|--:|--:|--:|")
        for title in titles:
            scale(title, options.rounds)


if __name__ == "__main__":
    main()

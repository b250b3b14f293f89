"""Translates with one peer engine, in whichever Python environment holds that engine.

Usage: generation_peer.py ENGINE FOLDER THREADS. It prints the engine's name and version. Then, for
each line of JSON with `rows` of token ids, `beam` and `steps`, it prints the tokens and the time.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

Rows = list[list[int]]
Translator = tuple[str, Callable[[Rows, int, int], Rows]]


def open_ctranslate2(folder: Path, threads: int) -> Translator:
    import ctranslate2

    translator = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=threads)
    names = json.loads((folder / "shared_vocabulary.json").read_text())
    ids = {name: index for index, name in enumerate(names)}

    def translate(rows: Rows, beam: int, steps: int) -> Rows:
        results = translator.translate_batch(
            [[names[token] for token in row] for row in rows],
            beam_size=beam,
            max_decoding_length=steps,
            return_end_token=True,
        )
        return [[ids[name] for name in result.hypotheses[0]] for result in results]

    return f"CTranslate2 {ctranslate2.__version__}", translate


def open_optimum(folder: Path, threads: int) -> Translator:
    import generation
    import onnxruntime
    import torch
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    # Its search runs in PyTorch, whose threads would fight ONNX Runtime's.
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, session_options=options)

    def translate(rows: Rows, beam: int, steps: int) -> Rows:
        inputs = {name: torch.from_numpy(array) for name, array in generation.padded(rows).items()}
        stopping = {"early_stopping": True} if beam > 1 else {}
        found = model.generate(**inputs, num_beams=beam, max_new_tokens=steps, **stopping)
        return [generation.until(1, row[1:]) for row in found]

    return f"Optimum on ORT {onnxruntime.__version__}", translate


def main() -> None:
    engine, folder, threads = sys.argv[1:]
    opener = {"ctranslate2": open_ctranslate2, "optimum": open_optimum}[engine]
    title, translate = opener(Path(folder), int(threads))
    translate([[5, 6, 1]], 2, 4)
    print(title, flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        start = time.perf_counter()
        tokens = translate(job["rows"], job["beam"], job["steps"])
        print(
            json.dumps({"tokens": tokens, "ms": (time.perf_counter() - start) * 1000}), flush=True
        )


if __name__ == "__main__":
    main()

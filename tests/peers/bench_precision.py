"""Measures what --precision bf16 gains in time and costs in accuracy, on real sentences."""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path

import cli
import numpy as np
import zoo
from sentences import sentences
from tokenizers import Tokenizer

MODELS = ["minilm", "sst2", "gpt2/decoder_model"]


def encode(tokenizer: Tokenizer, text: str) -> cli.Arrays:
    ids = np.array([tokenizer.encode(text).ids[:128]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[2] / "build" / "python"))
    import troupe

    print("| Model | fp32 ms | Times as fast | Largest difference | Same first choice |")
    print("|---|--:|--:|--:|--:|")
    for name in MODELS:
        path = zoo.model_path(name)
        tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json")))
        tokenizer.no_padding()
        engines = [troupe.Engine(threads=2), troupe.Engine(threads=2, precision="bf16")]
        predictors = [engine.compile(path) for engine in engines]
        times: list[list[float]] = [[], []]
        gaps, same = [], []
        for text in sentences(300):
            encoded = encode(tokenizer, text)
            feeds = {port.name: encoded[port.name] for port in predictors[0].inputs}
            answers = []
            for predictor, own in zip(predictors, times, strict=True):
                predictor.run(None, feeds)  # This plans the shape, and wakes the workers.
                start = time.perf_counter()
                answers.append(predictor.run(None, feeds)[0])
                own.append((time.perf_counter() - start) * 1000)
            exact, rounded = answers
            gaps.append(cli.difference({"": rounded}, {"": exact}))
            same += list((rounded.argmax(-1) == exact.argmax(-1)).flat)
        speed = statistics.median(a / b for a, b in zip(*times, strict=True))
        choice = (
            f"{sum(same):,} of {len(same):,}" if predictors[0].outputs[0].name == "logits" else ""
        )
        cells = f"{statistics.median(times[0]):.3g} | {speed:.2f} | {max(gaps):.1e} | {choice}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

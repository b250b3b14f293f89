"""The `generate` step against `transformers`, a plain ensemble search, and ONNX Runtime."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cli
import generation
import generation_reference as reference
import numpy as np
import onnxruntime
import pytest
from generation import Tokens, until

# Two sequences tie if their log-probabilities differ by less than this.
TIE = 1e-4
THEIR_NAMES = {
    "beam": "num_beams",
    "nbest": "num_return_sequences",
    "no_repeat_ngram": "no_repeat_ngram_size",
}


def sources(count: int) -> list[Tokens]:
    texts = [generation.PREFIX + text for text in generation.sentences(100)[:count]]
    return generation.encode("t5-small", texts)


def search(folder: Path, names: list[str], rows: list[Tokens], **options: Any) -> cli.Arrays:
    members = [reference.exported(name) for name in names]
    pipeline = generation.write_pipeline(folder / "search.yaml", members, **options)
    return cli.run(pipeline, generation.padded(rows))


def results(outputs: cli.Arrays, end: int) -> list[Tokens]:
    return [until(end, row) for row in outputs["tokens"].reshape(-1, outputs["tokens"].shape[-1])]


def theirs(name: str, rows: list[Tokens], options: dict[str, Any]) -> Any:
    return reference.generate(name, rows, **{THEIR_NAMES.get(k, k): v for k, v in options.items()})


@pytest.mark.parametrize("beam", [1, 4])
def test_t5_gives_the_tokens_of_transformers(beam: int, tmp_path: Path) -> None:
    rows = sources(100)
    options = {"beam": beam, "max_new_tokens": 48}
    ours = results(search(tmp_path, ["t5-small"], rows, **options), 1)
    expected = theirs("t5-small", rows, options)["tokens"]
    ties = [(row, a, b) for row, a, b in zip(rows, ours, expected, strict=True) if a != b]
    print(f"beam {beam}: {len(rows) - len(ties)} equal, {len(ties)} ties", *ties, sep="\n")
    for row, a, b in ties:
        fork = next(i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y) + 1
        sums = [
            sum(reference.teacher_forced("t5-small", row, t[:fork])["token_scores"]) for t in (a, b)
        ]
        assert abs(sums[0] - sums[1]) < TIE


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1},
        {"beam": 1, "min_new_tokens": 9, "no_repeat_ngram": 1},
        {"beam": 4, "nbest": 4},
        {"beam": 3, "nbest": 2, "early_stopping": True, "no_repeat_ngram": 2},
        {"beam": 3, "early_stopping": "never", "length_penalty": 2.0},
        {"beam": 5, "length_penalty": -0.5, "min_new_tokens": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize(("name", "end"), [("random-bart", 2), ("random-marian", 0)])
def test_options_mean_what_they_do_in_transformers(
    name: str, end: int, options: dict[str, Any], tmp_path: Path
) -> None:
    random = np.random.default_rng(0)
    rows = [random.integers(3, 290, length).tolist() for length in random.integers(1, 20, 10)]
    options = options | {"max_new_tokens": 20}
    outputs = search(tmp_path, [name], rows, **options)
    expected = theirs(name, rows, options)
    assert results(outputs, end) == expected["tokens"]
    if options["beam"] > 1:
        np.testing.assert_allclose(outputs["scores"].ravel(), expected["scores"], 1e-3, 1e-4)


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 3, "no_repeat_ngram": 2}], ids=str)
def test_gpt2_continues_prompts_of_any_length(options: dict[str, Any], tmp_path: Path) -> None:
    prompts = [
        "The",
        "The meaning of life is",
        "My dog likes to chase",
        "In 1905, Einstein wrote a",
    ]
    rows = generation.encode("distilgpt2", prompts)
    options = options | {"max_new_tokens": 12}
    ours = results(search(tmp_path, ["distilgpt2"], rows, **options), 50256)
    assert ours == theirs("distilgpt2", rows, options)["tokens"]


def test_whisper_takes_features_and_forced_tokens(tmp_path: Path) -> None:
    options = {"beam": 2, "max_new_tokens": 8}
    members = [generation.folder("whisper-tiny")]
    pipeline = generation.write_pipeline(tmp_path / "speech.yaml", members, True, **options)
    ours = results(cli.run(pipeline, {"input_features": reference.speech_features()}), 50257)
    assert ours == theirs("whisper-tiny", [[0]], options)["tokens"]


def test_a_merged_decoder_gives_the_same_bits(tmp_path: Path) -> None:
    for name in ["encoder_model.onnx", "decoder_model_merged.onnx", "config.json"]:
        (tmp_path / name).symlink_to(generation.folder("t5-small") / name)
    merged = generation.write_pipeline(tmp_path / "merged.yaml", [tmp_path], beam=2)
    expected = search(tmp_path, ["t5-small"], sources(3), beam=2)
    assert cli.difference(cli.run(merged, generation.padded(sources(3))), expected) == 0


@pytest.mark.parametrize("combine", ["log_prob", "prob"])
def test_an_ensemble_equals_a_plain_search(combine: str, tmp_path: Path) -> None:
    members = {"t5-small": 2.0, "flan-t5-small": 1.0}
    rows = sorted(sources(100), key=len)[:3]
    options = {"combine": combine, "beam": 3, "max_new_tokens": 16, "early_stopping": True}
    outputs = search(tmp_path, list(members), rows, weights=list(members.values()), **options)
    expected = [reference.ensemble_search(members, combine, row, 3, 16) for row in rows]
    assert results(outputs, 1) == [tokens for _, tokens in expected]
    np.testing.assert_allclose(outputs["scores"], [score for score, _ in expected], atol=1e-4)


def test_neither_a_twin_nor_neighbours_change_a_bit(tmp_path: Path) -> None:
    rows = sources(6)
    together = search(tmp_path, ["t5-small"], rows, beam=4)
    assert cli.difference(search(tmp_path, ["t5-small"] * 2, rows, beam=4), together) == 0
    alone = search(tmp_path, ["t5-small"], rows[2:3], beam=4)["token_scores"][0]
    assert np.array_equal(alone, together["token_scores"][2, : len(alone)])


def test_scores_and_attention_follow_each_result(tmp_path: Path) -> None:
    rows = sources(2)
    tensor = "/decoder/block.5/layer.1/EncDecAttention/Softmax_output_0"
    outputs = search(tmp_path, ["t5-small"], rows, beam=3, nbest=2, attention=tensor)
    for index, tokens in enumerate(results(outputs, 1)):
        row, rank = divmod(index, 2)
        expected = reference.teacher_forced("t5-small", rows[row], tokens)
        scores = outputs["token_scores"][row, rank, : len(tokens)]
        attention = outputs["attention"][row, rank, : len(tokens), : len(rows[row])]
        np.testing.assert_allclose(scores, expected["token_scores"], atol=1e-4)
        np.testing.assert_allclose(attention, expected["attention"], atol=1e-4)


def test_a_shortlist_that_holds_a_translation_gives_it(tmp_path: Path) -> None:
    from tokenizers import Tokenizer

    rows = sources(8)
    full = search(tmp_path, ["t5-small"], rows)
    name = Tokenizer.from_file(str(generation.folder("t5-small") / "tokenizer.json")).id_to_token
    lines = [
        f"{name(source)}\t{name(target)}\t0.1\n"
        for row, tokens in zip(rows, results(full, 1), strict=True)
        for source in row[5:-2]
        for target in tokens
    ]
    (tmp_path / "lexicon.tsv").write_text("".join(lines))
    shortlist = {"lexicon": "lexicon.tsv", "per_token": 300}
    listed = search(tmp_path, ["t5-small"], rows, shortlist=shortlist)
    assert np.array_equal(listed["tokens"], full["tokens"])
    assert (listed["scores"] > full["scores"]).all()


@pytest.mark.parametrize(
    ("names", "combine"),
    [
        (["t5-small", "flan-t5-small"], "log_prob"),
        (["random-bart", "random-bart"], "prob"),
        (["distilgpt2"], "log_prob"),
    ],
    ids=str,
)
def test_the_export_scores_alike_in_onnx_runtime(
    names: list[str], combine: str, tmp_path: Path
) -> None:
    row = [13, 150, 12, 29, 10, 2]
    outputs = search(tmp_path, names, [row], combine=combine, max_new_tokens=6)
    cli.call("export", tmp_path / "search.yaml", {}, "-o", str(tmp_path / "out"))
    encoder, step = (
        onnxruntime.InferenceSession(str(tmp_path / "out" / name))
        for name in ["encoder.onnx", "decoder_step.onnx"]
    )

    def run(session: Any, values: cli.Arrays) -> cli.Arrays:
        arrays = session.run(None, {port.name: values[port.name] for port in session.get_inputs()})
        return dict(zip((port.name for port in session.get_outputs()), arrays, strict=True))

    prompted = names == ["distilgpt2"]
    values = {
        port.name: np.zeros([1, port.shape[1], 0, port.shape[3]], np.float32)
        for port in step.get_inputs()
        if ".decoder." in port.name
    }
    values |= run(encoder, generation.padded([row[:-1] if prompted else row]))
    values["encoder_attention_mask"] = np.ones((1, len(row)), np.int64)
    last = row[-1] if prompted else {"random-bart": 2}.get(names[0], 0)
    chosen = zip(outputs["tokens"][0], outputs["token_scores"][0], strict=True)
    for position, (token, score) in enumerate(chosen):
        values["input_ids"] = np.array([[last]])
        values["attention_mask"] = np.ones((1, len(row) + position), np.int64)
        given = run(step, values)
        values |= {name.replace("present", "past_key_values"): a for name, a in given.items()}
        forced = score == 0
        assert forced or given["log_probs"][0, token] == pytest.approx(score, abs=2e-4)
        last = token

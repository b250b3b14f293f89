"""What `transformers` and a plain search over its models give. Each answer is worked out once."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import cli
import generation
import numpy as np
import zoo
from generation import Tokens


def remembered(compute: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(compute)
    def recall(*arguments: Any, **settings: Any) -> Any:
        key = hashlib.sha256(json.dumps([arguments, settings]).encode()).hexdigest()[:16]
        path = zoo.CACHE / "references" / f"{compute.__name__}-{key}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(compute(*arguments, **settings)))
        return json.loads(path.read_text())

    return recall


def random_model(name: str) -> Any:
    """A small BART or Marian. Its weights are large enough for its choices to depend on them."""
    import torch
    import transformers

    sizes = {"vocab_size": 300, "d_model": 64, "max_position_embeddings": 64, "init_std": 0.3}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 96}
    if name == "random-bart":
        config = transformers.BartConfig(forced_bos_token_id=0, **sizes)
    else:
        tokens = {"pad_token_id": 299, "decoder_start_token_id": 299, "bad_words_ids": [[299]]}
        config = transformers.MarianConfig(scale_embedding=True, **tokens, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    model.final_logits_bias.normal_()
    model.final_logits_bias[0, config.eos_token_id] = 5
    return model


@cache
def torch_model(name: str) -> Any:
    import torch
    import transformers

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if name.startswith("random-"):
        return random_model(name).eval()
    kinds = {"distilgpt2": "CausalLM", "whisper-tiny": "SpeechSeq2Seq"}
    loader = getattr(transformers, "AutoModelFor" + kinds.get(name, "Seq2SeqLM"))
    return loader.from_pretrained(zoo.TRANSFORMERS[name][0]).eval()


def exported(name: str) -> Path:
    """The model's folder of ONNX files."""
    if not name.startswith("random-"):
        return generation.folder(name)
    folder = zoo.CACHE / "models" / name
    if not folder.exists():
        from optimum.exporters.onnx import export_models, get_encoder_decoder_models_for_export
        from optimum.exporters.tasks import TasksManager

        model = torch_model(name)
        make_config = TasksManager.get_exporter_config_constructor(
            "onnx", model, "text2text-generation-with-past"
        )
        parts = get_encoder_decoder_models_for_export(model, make_config(model.config))
        unfinished = folder.with_name(name + ".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        export_models(parts, unfinished, output_names=[f"{part}.onnx" for part in parts])
        model.config.save_pretrained(unfinished)
        model.generation_config.save_pretrained(unfinished)
        unfinished.rename(folder)
    return folder


def speech_features() -> cli.Array:
    return np.random.default_rng(0).normal(size=(1, 80, 3000)).astype(np.float32) / 4


@remembered
def generate(name: str, rows: list[Tokens], **settings: Any) -> dict[str, Any]:
    """The tokens of each result, without the start token or prompt, and for beams its score."""
    import torch

    model = torch_model(name)
    end = model.generation_config.eos_token_id
    found: dict[str, Any] = {"tokens": [], "scores": []}
    batch = 10 if model.config.is_encoder_decoder else 1
    for first in range(0, len(rows), batch):
        inputs = generation.padded(rows[first : first + batch])
        if name == "whisper-tiny":
            inputs = {"inputs": speech_features()}
        result = model.generate(
            **{key: torch.from_numpy(array) for key, array in inputs.items()},
            **settings,
            return_dict_in_generate=True,
            output_scores=True,
        )
        prefix = 1 if model.config.is_encoder_decoder else len(rows[first])
        found["tokens"] += [generation.until(end, row[prefix:]) for row in result.sequences]
        found["scores"] += result.get("sequences_scores", torch.zeros(0)).tolist()
    return found


def next_scores(members: dict[str, float], combine: str, source: Tokens, rows: list[Tokens]) -> Any:
    """The ensemble's scores for what follows each row, from whole sequences and no cache."""
    import torch

    sources = torch.tensor([source] * len(rows))
    logs = torch.stack(
        [
            torch_model(name)(sources, decoder_input_ids=torch.tensor(rows), use_cache=False)
            .logits[:, -1]
            .log_softmax(-1)
            for name in members
        ]
    )
    weights = torch.tensor(list(members.values()))[:, None, None] / sum(members.values())
    return (weights * logs).sum(0) if combine == "log_prob" else (weights * logs.exp()).sum(0).log()


@remembered
def ensemble_search(
    members: dict[str, float], combine: str, source: Tokens, beam: int, steps: int
) -> tuple[float, Tokens]:
    """Beam search over T5 models, which stops once `beam` sequences have ended."""
    live: list[tuple[float, Tokens]] = [(0.0, [0])]
    ended: list[tuple[float, Tokens]] = []
    for _ in range(steps):
        best = next_scores(members, combine, source, [row for _, row in live]).topk(2 * beam)
        moves = [
            (total + score, [*row, token])
            for (total, row), scores, tokens in zip(live, best.values, best.indices, strict=True)
            for score, token in zip(scores.tolist(), tokens.tolist(), strict=True)
        ]
        moves.sort(reverse=True)
        ended += [(total / (len(row) - 1), row[1:]) for total, row in moves[:beam] if row[-1] == 1]
        if len(ended) >= beam:
            return max(ended)
        live = [move for move in moves if move[1][-1] != 1][:beam]
    return max(ended + [(total / len(row), row[1:]) for total, row in live])


@remembered
def teacher_forced(name: str, source: Tokens, tokens: Tokens) -> dict[str, Any]:
    """Each token's log-probability, and the last layer's attention to the source."""
    import torch

    labels = torch.tensor([tokens])
    result = torch_model(name)(torch.tensor([source]), labels=labels, output_attentions=True)
    return {
        "token_scores": result.logits.log_softmax(-1).gather(2, labels[..., None]).ravel().tolist(),
        "attention": result.cross_attentions[-1][0].mean(0).tolist(),
    }

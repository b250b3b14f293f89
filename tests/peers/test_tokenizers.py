"""Compares `tokenize` and `detokenize` with tokenizers and transformers, on real folders."""

from __future__ import annotations

import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cli
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from transformers import AutoTokenizer

BERT = "google-bert/bert-base-cased"
MPNET = "sentence-transformers/all-mpnet-base-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "distilbert/distilgpt2"
ROBERTA = "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
# The length at which each model's own library truncates.
LENGTHS = {
    BERT: 512,
    MPNET: 384,
    "sentence-transformers/all-MiniLM-L6-v2": 256,
    GPT2: 1024,
    ROBERTA: 512,
    "facebook/bart-large-mnli": 1024,
    T5: 512,
    "FacebookAI/xlm-roberta-base": 512,
}
OUTPUTS = ["input_ids", "attention_mask", "token_type_ids", "truncated"]
SAMPLES = [
    "",
    " ",
    "Hello, world! It's 3.14, isn't it? I do not know . We 've ' gone",
    "Café naïve Ångström cafe\u0301 İstanbul ΟΔΟΣ straße ǅ",
    "中文和日本語のテキスト、한국어 ｶﾞ ﬁ ① ㈱",
    "👍🏽 👨‍👩‍👧 🇩🇪 ❤️ 1️⃣",
    "a\x00b\x01c\x7f\x85\u200b\ufeff\ufffd\r\n\tend",
    "  two  spaces\u00a0\u3000 \n\n ▁x▁▁ ",
    "[CLS] [MASK]x <s> a <mask> b</s><pad> <extra_id_0> <|endoftext|> <unk>[UNK]",
    "नमस्ते क्षत्रिय مَرْحَبًا สวัสดี",
    "a" * 101,
]


def random_texts(seed: int, count: int = 300) -> list[str]:
    """Mixes fragments of the samples with characters from all over Unicode."""
    rng = random.Random(seed)
    blocks = [(0, 0x80), (0x80, 0x370), (0x300, 0x370), (0x370, 0xD800), (0xE000, 0x20000)]

    def fragment() -> str:
        if rng.random() < 0.5:
            return chr(rng.randrange(*rng.choice(blocks)))
        sample = rng.choice(SAMPLES)
        start = rng.randint(0, len(sample))
        return sample[start : start + rng.randint(1, 14)]

    return ["".join(fragment() for _ in range(rng.randrange(16))) for _ in range(count)]


TEXTS = SAMPLES + random_texts(0)
PAIRS = SAMPLES[::-1] + random_texts(1)


def download(model: str) -> Path:
    files = ["*token*.json", "config.json", "sentence_bert_config.json", "vocab.*", "merges.txt"]
    return Path(snapshot_download(model, allow_patterns=files, ignore_patterns="*/*"))


def run(step: dict[str, Any], outputs: dict[str, str], **inputs: list[Any]) -> dict[str, Any]:
    types = {name: "int64[batch,length]" if name == "ids" else "string[batch]" for name in inputs}
    wiring = {name: name for name in inputs} if len(inputs) > 1 else next(iter(inputs))
    pipeline = {"inputs": types, "steps": {"step": {**step, "in": wiring}}, "outputs": outputs}
    with tempfile.TemporaryDirectory() as folder:
        # JSON is YAML too.
        Path(folder, "pipeline.yaml").write_text(json.dumps(pipeline))
        arguments = [str(cli.BINARY), "run", f"{folder}/pipeline.yaml", "--json"]
        for name, rows in inputs.items():
            Path(folder, f"{name}.json").write_text(json.dumps(rows))
            arguments += ["-i", f"{name}=@{folder}/{name}.json"]
        result = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=False)
    if result.returncode != 0:
        raise RuntimeError(f"troupe exited with {result.returncode}: {result.stderr}")
    return dict(json.loads(result.stdout))


def tokenize(
    folder: Path, texts: list[str], pairs: list[str] | None = None, **options: Any
) -> dict[str, Any]:
    inputs = {"text": texts, "pair": pairs} if pairs else {"text": texts}
    outputs = {name: f"step.{name}" for name in OUTPUTS}
    return run({"tokenize": str(folder), **options}, outputs, **inputs)


def detokenize(folder: Path, ids: list[list[int]]) -> list[str]:
    return list(run({"detokenize": str(folder)}, {"text": "step"}, ids=ids)["text"])


def expected(
    peer: Tokenizer, pad: int, length: int, texts: list[str], pairs: list[str] | None = None
) -> dict[str, Any]:
    rows = list(zip(texts, pairs, strict=True)) if pairs else texts
    peer.no_padding()
    peer.no_truncation()
    truncated = [len(row) > length for row in peer.encode_batch(rows)]
    peer.enable_padding(pad_id=pad)
    peer.enable_truncation(length)
    encoded = peer.encode_batch(rows)
    return {
        "input_ids": [row.ids for row in encoded],
        "attention_mask": [row.attention_mask for row in encoded],
        "token_type_ids": [row.type_ids for row in encoded],
        "truncated": truncated,
    }


def padding_of(library: Any) -> int:
    return int(library.eos_token_id if library.pad_token_id is None else library.pad_token_id)


class Model:
    def __init__(self, name: str) -> None:
        self.folder = download(name)
        self.length = LENGTHS[name]
        self.library = AutoTokenizer.from_pretrained(self.folder)
        self.peer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.pad = padding_of(self.library)


@pytest.fixture(scope="module", params=list(LENGTHS))
def model(request: pytest.FixtureRequest) -> Model:
    return Model(request.param)


def test_texts(model: Model) -> None:
    assert tokenize(model.folder, TEXTS) == expected(model.peer, model.pad, model.length, TEXTS)


@pytest.mark.parametrize("length", [24, 25])
def test_pairs(model: Model, length: int) -> None:
    ours = tokenize(model.folder, TEXTS, PAIRS, max_length=length)
    assert ours == expected(model.peer, model.pad, length, TEXTS, PAIRS)


def test_prefix_and_default_length(model: Model) -> None:
    texts = ["", "word " * 2000]
    theirs = expected(model.peer, model.pad, model.length, ["query: " + text for text in texts])
    assert tokenize(model.folder, texts, prefix="query: ") == theirs


def test_detokenize(model: Model) -> None:
    rng = random.Random(2)
    ids = expected(model.peer, model.pad, 48, TEXTS)["input_ids"]
    ids += [rng.choices(range(model.peer.get_vocab_size()), k=len(ids[0])) for _ in range(100)]
    theirs = model.library.batch_decode(ids, skip_special_tokens=True)
    assert detokenize(model.folder, ids) == theirs


def test_overflow_is_refused() -> None:
    with pytest.raises(RuntimeError, match="row 1: it has 12 tokens, but the limit is 8"):
        tokenize(download(BERT), ["a", "a " * 10], max_length=8, overflow="error")


@pytest.mark.parametrize("name", [BERT, SST2, GPT2, ROBERTA])
def test_vocabulary_files_alone(name: str, tmp_path: Path) -> None:
    folder = tmp_path / "model"
    shutil.copytree(download(name), folder, ignore=shutil.ignore_patterns("tokenizer.json"))
    library = AutoTokenizer.from_pretrained(folder)
    theirs = expected(library.backend_tokenizer, padding_of(library), 64, TEXTS, PAIRS)
    assert tokenize(folder, TEXTS, PAIRS, max_length=64) == theirs


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
COMPONENTS = [
    normalizers.NFC(),
    normalizers.NFD(),
    normalizers.NFKC(),
    normalizers.NFKD(),
    normalizers.Nmt(),
    normalizers.Lowercase(),
    normalizers.StripAccents(),
    normalizers.Sequence([normalizers.Strip(), normalizers.Prepend("▁")]),
    normalizers.Replace(Regex(" {2,}"), " "),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.Metaspace(),
    pre_tokenizers.Digits(individual_digits=False),
    pre_tokenizers.CharDelimiterSplit("a"),
    pre_tokenizers.ByteLevel(add_prefix_space=True),
    pre_tokenizers.Split(Regex("[a-z]+| "), "removed", invert=True),
    *[pre_tokenizers.Punctuation(behavior) for behavior in BEHAVIORS],
    decoders.BPEDecoder("e"),
    decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]),
]


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda component: type(component).__name__)
def test_component(component: Any, tmp_path: Path) -> None:
    """Swaps one stage of T5's tokenizer."""
    peer = Tokenizer.from_file(str(download(T5) / "tokenizer.json"))
    if isinstance(component, normalizers.Normalizer):
        peer.normalizer = component
    elif isinstance(component, pre_tokenizers.PreTokenizer):
        peer.pre_tokenizer = component
    else:
        peer.decoder = component
    peer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"clean_up_tokenization_spaces": false}')
    theirs = expected(peer, 0, 512, TEXTS)
    assert tokenize(tmp_path, TEXTS) == theirs
    assert detokenize(tmp_path, theirs["input_ids"]) == peer.decode_batch(theirs["input_ids"])

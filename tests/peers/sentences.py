"""Real English sentences of mixed length, from Debian's fortunes package."""

from __future__ import annotations

import random
from pathlib import Path

FOLDER = Path("/usr/share/games/fortunes")
FILES = ["wisdom", "science", "literature", "people", "computers", "work"]


def sentences(count: int) -> list[str]:
    """The same ones each time, in no order of length, and each on one line."""
    texts = [
        " ".join(entry.split())
        for name in FILES
        for entry in (FOLDER / name).read_text(encoding="utf-8").split("\n%\n")
    ]
    return random.Random(0).sample([text for text in texts if text], count)

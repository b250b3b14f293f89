"""A DLRM with 26 random tables of 2.2 GB, exported by PyTorch with external data."""

from __future__ import annotations

from pathlib import Path

import cli
import numpy as np

WIDTH = 64
ROWS = [1_650_000] * 4 + [250_000] * 8 + [20_000] * 8 + [3, 10, 60, 150, 1000, 7000]
MOST_IDS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 20, 27, 10, 3, 1, 1]


def make_inputs(batch: int) -> cli.Arrays:
    random = np.random.default_rng(batch)
    inputs: cli.Arrays = {"dense": random.normal(size=(batch, 13)).astype(np.float32)}
    for i, (rows, most) in enumerate(zip(ROWS, MOST_IDS, strict=True)):
        lengths = random.integers(1, most + 1, batch)
        inputs[f"ids{i}"] = random.integers(0, rows, lengths.sum())
        inputs[f"offsets{i}"] = np.cumsum(lengths) - lengths
    return inputs


def export(folder: Path) -> None:
    import torch
    from torch import nn

    def layers(*sizes: int) -> nn.Sequential:
        pairs = zip(sizes, sizes[1:], strict=False)
        return nn.Sequential(*[part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())])

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tables = nn.ModuleList(nn.EmbeddingBag(rows, WIDTH, mode="sum") for rows in ROWS)
            self.bottom = layers(13, 512, 256, WIDTH)
            self.top = layers(WIDTH + 27 * 26 // 2, 512, 256, 1)[:-1]
            self.pairs = torch.tensor([i * 27 + j for i in range(27) for j in range(i)])

        def forward(self, dense: torch.Tensor, *bags: torch.Tensor) -> torch.Tensor:
            x = self.bottom(dense)
            pooled = [table(*bags[2 * i : 2 * i + 2]) for i, table in enumerate(self.tables)]
            features = torch.stack([x, *pooled], 1)
            products = (features @ features.transpose(1, 2)).flatten(1)[:, self.pairs]
            return self.top(torch.cat([x, products / 8], 1)).sigmoid()

    torch.manual_seed(0)
    inputs = make_inputs(2)
    torch.onnx.export(
        Model().eval(),
        tuple(torch.from_numpy(array) for array in inputs.values()),
        str(folder / "model.onnx"),
        input_names=list(inputs),
        output_names=["click"],
        dynamic_axes={name: {0: name if "ids" in name else "batch"} for name in inputs},
    )

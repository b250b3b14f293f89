"""Trains the example digit classifier, and writes model.onnx and digit.json beside this file.

The data is scikit-learn's copy of the test part of "Optical Recognition of Handwritten Digits"
(E. Alpaydin and C. Kaynak, 1998; UCI Machine Learning Repository; CC BY 4.0).
"""

from __future__ import annotations

import json
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent


class Classifier(nn.Module):
    """Maps 8x8 images, with ink from 0 to 16, to a digit and the ten probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(512, 10),
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.layers(image.unsqueeze(1) / 16)
        return logits.argmax(1), logits.softmax(1)


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    parts = train_test_split(data.images.astype("float32"), data.target, random_state=0)
    images, held_images, labels, held_labels = (torch.from_numpy(part) for part in parts)

    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.nll_loss(model(images[batch])[1].log(), labels[batch]).backward()
            optimizer.step()

    model.eval()
    right = int((model(held_images)[0] == held_labels).sum())
    print(f"{right} of {len(held_labels)} held-out digits right; digit.json is a {held_labels[0]}")
    torch.onnx.export(
        model,
        held_images[:1],
        str(HERE / "model.onnx"),
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_axes={name: {0: "batch"} for name in ["image", "digit", "probabilities"]},
    )
    rows = ",\n  ".join(json.dumps(row) for row in held_images[0].int().tolist())
    (HERE / "digit.json").write_text(f"[[{rows}]]\n")


if __name__ == "__main__":
    main()

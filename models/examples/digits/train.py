"""Trains the three digit classifiers, and writes them and a few held-out digits beside this file.

The data is scikit-learn's copy of the test part of "Optical Recognition of Handwritten Digits"
(E. Alpaydin and C. Kaynak, 1998; UCI Machine Learning Repository; CC BY 4.0).
"""

from __future__ import annotations

import json
from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent


def convolutional() -> nn.Module:
    return nn.Sequential(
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


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def linear() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


class Classifier(nn.Module):
    """Maps 8x8 images, with ink from 0 to 16, to a digit and the ten probabilities."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.layers(image.unsqueeze(1) / 16)
        return logits.argmax(1), logits.softmax(1)


def train(model: Classifier, images: torch.Tensor, labels: torch.Tensor, path: Path) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.nll_loss(model(images[batch])[1].log(), labels[batch]).backward()
            optimizer.step()
    torch.onnx.export(
        model.eval(),
        images[:1],
        str(path),
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_axes={name: {0: "batch"} for name in ["image", "digit", "probabilities"]},
    )


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    parts = train_test_split(data.images.astype("float32"), data.target, random_state=0)
    images, held_images, labels, held_labels = (torch.from_numpy(part) for part in parts)

    answers = []
    for name, layers in [("model", convolutional), ("mlp", perceptron), ("linear", linear)]:
        model = Classifier(layers())
        train(model, images, labels, HERE / f"{name}.onnx")
        answers.append(model(held_images)[0])
        right = int((answers[-1] == held_labels).sum())
        print(f"{name}.onnx gets {right} of {len(held_labels)} held-out digits right")

    rows = ",\n  ".join(json.dumps(row) for row in held_images[0].int().tolist())
    (HERE / "digit.json").write_text(f"[[{rows}]]\n")
    # The first digit, and the first two others on which the models disagree.
    disputed = (torch.stack(answers) != answers[0]).any(0).nonzero().flatten().tolist()
    samples: dict[int, int] = {}
    for index in [0, *disputed]:
        samples.setdefault(int(held_labels[index]), index)
    for label, index in list(samples.items())[:3]:
        paper = (255 - held_images[index] * 255 / 16).round().byte().numpy()
        picture = Image.fromarray(paper).resize((64, 64), Image.Resampling.NEAREST)
        picture.save(HERE / f"{label}.png", optimize=True)


if __name__ == "__main__":
    main()

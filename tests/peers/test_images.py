"""Compares the image step with Pillow, torchvision and transformers' processors."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import cli
import numpy as np
import pytest
import transformers
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image
from torchvision import transforms

PHOTO = Image.fromarray(load_sample_image("china.jpg"))
ORIENTATION = 0x0112
# One step of a byte is at least 1 / 255, so this allows rounding but no difference in any byte.
TOLERANCE = 1e-6


def pixels(files: list[Path], image: str | Path = "plain", **options: Any) -> np.ndarray:
    pipeline = {
        "inputs": {"photo": "bytes[batch]"},
        "steps": {"pixels": {"image": str(image), "in": "photo", **options}},
        "outputs": {"pixels": "pixels.pixel_values"},
    }
    path = files[0].parent / "pipeline.yaml"
    path.write_text(json.dumps(pipeline))
    flags = [word for file in files for word in ("-i", f"photo=@{file}")]
    return cli.run(path, {}, *flags)["pixels"]


def reference(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def assert_same_bytes(file: Path, expected: Image.Image, **options: Any) -> None:
    ours = pixels([file], scale=1, **options)[0]
    np.testing.assert_array_equal(ours, np.atleast_3d(expected).transpose(2, 0, 1))


@pytest.fixture(name="photos", scope="module")
def photos_of_many_shapes(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    folder = tmp_path_factory.mktemp("photos")
    files = []
    for width, height in [(640, 427), (301, 427), (333, 333), (637, 150), (97, 131)]:
        files.append(folder / f"{width}x{height}.jpg")
        PHOTO.crop((0, 0, width, height)).save(files[-1])
    return files


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        ("jpg", "RGB", {}),
        ("jpg", "RGB", {"subsampling": 0, "quality": 98}),
        ("jpg", "RGB", {"subsampling": 1, "progressive": True}),
        ("jpg", "L", {}),
        ("jpg", "CMYK", {}),
        ("png", "1", {}),
        ("png", "L", {"transparency": 7}),
        ("png", "LA", {}),
        ("png", "P", {"transparency": 3}),
        ("png", "P", {"bits": 4}),
        ("png", "RGB", {}),
        ("png", "RGBA", {}),
        ("ppm", "RGB", {}),
    ],
)
def test_formats(tmp_path: Path, suffix: str, mode: str, options: dict[str, Any]) -> None:
    image = PHOTO.quantize(16) if mode == "P" else PHOTO.convert(mode)
    if mode in ("LA", "RGBA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], PHOTO.rotate(180).convert("L")])
    file = tmp_path / f"photo.{suffix}"
    image.save(file, **options)
    assert_same_bytes(file, reference(file))


def test_sixteen_bit_grey_is_scaled(tmp_path: Path) -> None:
    grey = PHOTO.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert_same_bytes(tmp_path / "deep.png", grey.convert("RGB"))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path: Path, suffix: str, orientation: int) -> None:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    file = tmp_path / f"photo.{suffix}"
    PHOTO.crop((200, 100, 350, 201)).save(file, exif=exif)
    assert_same_bytes(file, reference(file))


@pytest.mark.parametrize("resample", Image.Resampling)
@pytest.mark.parametrize("size", [(224, 224), (427, 100), (31, 640), (900, 701), (1, 1)])
def test_resize(photos: list[Path], resample: Image.Resampling, size: tuple[int, int]) -> None:
    expected = reference(photos[0]).resize(size[::-1], resample)
    assert_same_bytes(photos[0], expected, size=size, resample=resample.name.lower())


def test_grey(photos: list[Path]) -> None:
    expected = reference(photos[0]).convert("L").resize((28, 28), Image.Resampling.BILINEAR)
    assert_same_bytes(photos[0], expected, size=[28, 28], grey=True)


def test_imagenet(photos: list[Path]) -> None:
    preset = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    expected = np.stack([preset(reference(file)) for file in photos])
    np.testing.assert_allclose(pixels(photos, "imagenet"), expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *[(name, {}) for name in ("ViT", "DeiT", "ConvNext", "CLIP", "Bit", "Detr", "Yolos")],
        ("ViT", {"size": 96, "resample": 1, "do_normalize": False}),
        ("ViT", {"size": {"height": 60, "width": 90}, "do_center_crop": True, "crop_size": 32}),
        ("DeiT", {"size": 101, "crop_size": 64, "rescale_factor": 0.004}),
        ("ConvNext", {"size": 224, "crop_pct": 0.875, "resample": 3}),
        ("ConvNext", {"size": {"shortest_edge": 100}, "crop_pct": 0.9}),
        ("CLIP", {"size": 99, "crop_size": 99}),
        ("Bit", {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 200}}),
        ("Detr", {"size": 200, "max_size": 333}),
        ("Detr", {"size": {"height": 50, "width": 70}}),
        ("Detr", {"do_resize": False}),
        ("Yolos", {"size": {"shortest_edge": 128, "longest_edge": 300}}),
    ],
)
def test_processors(
    tmp_path: Path, photos: list[Path], family: str, config: dict[str, Any]
) -> None:
    name = f"{family}ImageProcessor"
    text = json.dumps({"image_processor_type": name, **config})
    (tmp_path / "preprocessor_config.json").write_text(text)
    processor = getattr(transformers, name).from_pretrained(tmp_path)
    expected = processor([reference(file) for file in photos], return_tensors="np").pixel_values
    np.testing.assert_allclose(pixels(photos, tmp_path), expected, rtol=0, atol=TOLERANCE)


def test_a_truncated_file_names_its_row(tmp_path: Path, photos: list[Path]) -> None:
    (tmp_path / "cut.jpg").write_bytes(photos[0].read_bytes()[:5000])
    with pytest.raises(RuntimeError, match="row 1: .*truncated"):
        pixels([photos[0], tmp_path / "cut.jpg"], "imagenet")

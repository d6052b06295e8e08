"""What the workers run. It is apart from the app so that they need not import FastAPI."""

import base64
import io
import json
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

SIZE = (64, 64)


def load_codecs() -> None:
    Image.init()


def thumbnail(data: bytes) -> bytes:
    with Image.open(io.BytesIO(data)) as image:
        image.thumbnail(SIZE)
        png = io.BytesIO()
        image.convert("RGB").save(png, "PNG")
    return png.getvalue()


def list_images(folder: Path, count: int) -> Iterator[Path]:
    """The folder's files, over and over."""
    return islice(cycle(sorted(folder.iterdir())), count)


def load(path: Path) -> dict[str, str]:
    return {"name": path.name, "png": base64.b64encode(thumbnail(path.read_bytes())).decode()}


def to_line(batch: list[dict[str, str]]) -> str:
    return json.dumps(batch) + "\n"

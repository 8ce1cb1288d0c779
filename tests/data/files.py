"""Writers for the forms in which people save masks."""

import struct
import zlib

import cv2
import numpy as np
from PIL import Image

from tests.helpers import noise, save

CLASSES = ["ground", "box", "disc"]
COLOURS = np.uint8([(10, 200, 30), (200, 60, 60), (60, 60, 220)])


def shapes(seed=0):
    """[32, 48] indexes of all three classes."""
    labels = np.zeros((32, 48), np.uint8)
    labels[2 : 10 + seed, 3:20], labels[20:, 30 - seed :] = 1, 2
    return labels


def counts(*masks, classes=CLASSES):
    return {name: sum(int((mask == index).sum()) for mask in masks) for index, name in enumerate(classes)}


def with_palette(indexes, colours):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(np.uint8(colours).tobytes())
    return image


def with_alpha(pixels, alpha=255):
    return np.dstack([pixels, np.broadcast_to(alpha, pixels.shape[:2])]).astype(pixels.dtype)


def rgb(grey):
    return np.dstack([grey] * 3)


def save_16_bit_colour(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels[..., ::-1].astype(np.uint16))
    return path


def save_packed_grey(path, values, bits):
    """Pillow cannot write 2-bit or 4-bit grey."""
    rows = np.packbits(
        np.unpackbits(values[..., None], axis=2)[..., 8 - bits :].reshape(len(values), -1), axis=1
    )
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), bits, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def save_pgm(path, values, highest):
    samples = values.astype(">u2" if highest > 255 else "u1").tobytes()
    path.write_bytes(f"P5 {values.shape[1]} {len(values)} {highest}\n".encode() + samples)
    return path


def write_set(folder, masks, image="images/{}.png", mask="labels/{}.png", seed=0):
    for index, pixels in enumerate(masks):
        save(folder / image.format(index), noise(seed + index))
        save(folder / mask.format(index), pixels)
    return {"images": str(folder / "images"), "labels": str(folder / "labels")}

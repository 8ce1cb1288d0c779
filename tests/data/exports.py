"""Writers for the forms in which annotation tools export shapes.

A drawing maps each image's name to its shapes, and a shape is a label with the corners of a polygon.
"""

import base64
import io
import json
from itertools import groupby

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 48, 32
LABELS = ["disc", "box"]


def rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def run_lengths(bitmap):
    return [0] * int(bitmap.flat[0]) + [len(list(run)) for _, run in groupby(bitmap.flat)]


def cvat_mask(label, bitmap, left, top):
    rle, (height, width) = ", ".join(map(str, run_lengths(bitmap))), bitmap.shape
    return f'<mask label="{label}" rle="{rle}" left="{left}" top="{top}" width="{width}" height="{height}"/>'


def labelme_mask(label, bitmap, left, top):
    Image.fromarray(bitmap.astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    points = [(left, top), (left + bitmap.shape[1] - 1, top + len(bitmap) - 1)]
    mask = base64.b64encode(png.getvalue()).decode()
    return {"label": label, "shape_type": "mask", "points": points, "mask": mask}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def coco_document(drawing):
    labels = list(dict.fromkeys([*LABELS, *(label for shapes in drawing.values() for label, _ in shapes)]))
    shapes = [(image, *shape) for image, shapes in enumerate(drawing.values()) for shape in shapes]
    return {
        "images": [
            {"id": image, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for image, name in enumerate(drawing)
        ],
        "categories": [{"id": 7 + index, "name": label} for index, label in enumerate(labels)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": 7 + labels.index(label),
                "segmentation": [np.ravel(points).tolist()],
            }
            for number, (image, label, points) in enumerate(shapes)
        ],
    }


def as_coco(folder, drawing):
    return {"labels": write(folder / "instances.json", json.dumps(coco_document(drawing)))}


def cvat_text(elements):
    images = (
        f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">{inner}</image>'
        for name, inner in elements.items()
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def as_cvat(folder, drawing):
    def element(label, points):
        return f'<polygon label="{label}" points="{";".join(f"{x},{y}" for x, y in points)}"/>'

    elements = {name: "".join(element(*shape) for shape in shapes) for name, shapes in drawing.items()}
    return {"labels": write(folder / "annotations.xml", cvat_text(elements))}


def labelme_text(shapes):
    return json.dumps({"shapes": shapes, "imagePath": "x", "imageWidth": WIDTH, "imageHeight": HEIGHT})


def as_labelme(folder, drawing):
    for name, shapes in drawing.items():
        polygons = [{"label": label, "points": points} for label, points in shapes]
        write((folder / "images" / name).with_suffix(".json"), labelme_text(polygons))
    return {"labels": str(folder / "images")}


def as_yolo(folder, drawing):
    for name, shapes in drawing.items():
        rows = [(LABELS.index(label), *np.divide(points, (WIDTH, HEIGHT)).flat) for label, points in shapes]
        lines = [" ".join(map(str, row)) for row in rows]
        write((folder / "labels" / name).with_suffix(".txt"), "\n".join(lines))
    write(folder / "labels/classes.txt", "\n".join(LABELS))
    return {"labels": str(folder / "labels"), "table": write(folder / "data.yaml", f"names: {LABELS}")}


EXPORTS = [as_coco, as_cvat, as_labelme, as_yolo]

"""The 19 Cityscapes classes, and the ids that three data sets give them."""

# Name, id in Cityscapes and GTA5, id in SYNTHIA-RAND-CITYSCAPES.
_CLASSES = (
    ("road", 7, 3),
    ("sidewalk", 8, 4),
    ("building", 11, 2),
    ("wall", 12, 21),
    ("fence", 13, 5),
    ("pole", 17, 7),
    ("traffic light", 19, 15),
    ("traffic sign", 20, 9),
    ("vegetation", 21, 6),
    ("terrain", 22, 16),
    ("sky", 23, 1),
    ("person", 24, 10),
    ("rider", 25, 17),
    ("car", 26, 8),
    ("truck", 27, 18),
    ("bus", 28, 19),
    ("train", 31, 20),
    ("motorcycle", 32, 12),
    ("bicycle", 33, 11),
)

CLASSES = tuple(name for name, _, _ in _CLASSES)


def _id_map(names: dict[int, str], highest_id: int) -> dict[str, str]:
    return {str(value): names.get(value, "ignore") for value in (*range(highest_id + 1), 255)}


_LABEL_IDS = _id_map({label_id: name for name, label_id, _ in _CLASSES}, highest_id=34)

ID_MAPS = {
    "cityscapes": _LABEL_IDS,
    "gta5": _LABEL_IDS,
    "synthia": _id_map({synthia_id: name for name, _, synthia_id in _CLASSES}, highest_id=22),
}

_SYNTHIA_16 = tuple(name for name in CLASSES if name not in ("terrain", "truck", "train"))
SCORED = {
    "synthia16": _SYNTHIA_16,
    "synthia13": tuple(name for name in _SYNTHIA_16 if name not in ("wall", "fence", "pole")),
}

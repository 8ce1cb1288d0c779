"""The ablation tables of DPL and of BDL's supplement, with their figures for GTA5 to Cityscapes."""

from dataclasses import dataclass
from typing import Any

Settings = dict[str, Any]  # Each key is a dotted name, such as `training.batch`.


@dataclass(frozen=True)
class PaperRow:
    label: str
    settings: Settings
    figures: tuple[float | None, ...]  # One for each of the table's columns.


@dataclass(frozen=True)
class PaperTable:
    title: str
    protocol: Settings
    columns: tuple[str, ...]
    rows: tuple[PaperRow, ...]


# The last model is scored, and no other ablation or later method takes part.
_AS_PUBLISHED: Settings = {
    "control": False,
    "guard": False,
    "validation": None,
    "labelled_target": None,
    "pseudo_labels.neighbours": 0,
    "pseudo_labels.fill_gaps": 0,
    "sharing": "none",
    "dpit.perception": "dual",
    "pseudo_labels.fusion": "weighted",
    "training.class_balance": 0,
    "training.rare_classes": 0,
    "consistency.teacher": 0,
    "consistency.class_mix": False,
    "consistency.colour": 0,
    "consistency.mask": 0,
}
_DPL = _AS_PUBLISHED | {"recipe": "dpl", "pseudo_labels.quantiles": [0.3, 0.25]}
_ONE_ROUND = _DPL | {"rounds": 1}
_BDL = _AS_PUBLISHED | {"recipe": "bdl", "pseudo_labels.quantiles": [0.5]}
_PATHS = ("source_path", "target_path")
_NO_ADVERSARY = {"adversarial.weight": 0}


def _varying(setting: str, *rows: tuple[Any, ...]) -> tuple[PaperRow, ...]:
    """Each row is a label, the setting's value, and the paper's figures."""
    return tuple(PaperRow(label, {setting: value}, tuple(figures)) for label, value, *figures in rows)


TABLES = {
    "dpl-1": PaperTable(
        "DPL, Tables 1 and 7: image translation",
        _ONE_ROUND,
        _PATHS,
        _varying(
            "dpit.perception",
            ("CycleGAN", "none", 41.4, 48.5),
            ("SPIT", "single", 48.6, 51.1),
            ("DPIT", "dual", 49.6, 51.8),
        ),
    ),
    "dpl-2": PaperTable(
        "DPL, Tables 2, 8 and 10: pseudo labels",
        _ONE_ROUND,
        (*_PATHS, "accuracy", "pixel_ratio"),
        _varying(
            "pseudo_labels.fusion",
            ("SPPLG", "single", 46.0, 50.0, 92.3, 77.0),
            ("DPPLG-Max", "max", 49.2, 50.6, 92.7, 76.8),
            ("DPPLG-Joint", "joint", 49.1, 50.3, 96.9, 64.5),
            ("DPPLG-Weighted", "weighted", 49.6, 51.8, 94.9, 71.0),
        ),
    ),
    "dpl-3": PaperTable(
        "DPL, Table 3: rounds",
        _DPL,
        _PATHS,
        _varying(
            "rounds",
            ("Round 0", 0, 43.7, 48.5),
            ("Round 1", 1, 49.6, 51.8),
            ("Round 2", 2, 50.6, 52.4),
            ("Round 3", 3, 50.7, 52.6),
            ("Round 4", 4, 50.7, 52.8),
        ),
    ),
    "dpl-4": PaperTable(
        "DPL, Tables 4 and 9: label correction",
        _DPL | {"rounds": 0, "steps.dpit": 0},
        ("target_path",),
        (
            *_varying(
                "correction.margin",
                ("Delta 0.2", 0.2, 47.4),
                ("Delta 0.3", 0.3, 48.5),
                ("Delta 0.5", 0.5, 47.3),
                ("Ground truth alone", None, 46.2),
            ),
            PaperRow("Predictions alone", {"correction.margin": 0, "correction.gate": False}, (44.3,)),
        ),
    ),
    "dpl-11": PaperTable(
        "DPL, Table 11: the target path's warm-up",
        _DPL,
        ("target_path",),
        (
            PaperRow("No warm-up", {"steps.pretrain": 0, "warmup_rounds": 0}, (49.0,)),
            PaperRow("Warm-up", {}, (52.8,)),
        ),
    ),
    "dpl-12": PaperTable(
        "DPL, Table 12: weight sharing",
        _ONE_ROUND,
        _PATHS,
        _varying(
            "sharing",
            ("Share-Part", "backbone", 49.3, 49.6),
            ("Share-All", "all", 48.6, 49.2),
            ("Separate", "none", 49.6, 51.8),
        ),
    ),
    "dpl-13": PaperTable(
        "DPL, Table 13: the target path's weight in the vote",
        _ONE_ROUND,
        _PATHS,
        _varying(
            "pseudo_labels.target_weight",
            ("Alpha 0", 0, 46.0, 49.1),
            ("Alpha 0.3", 0.3, 47.9, 50.1),
            ("Alpha 0.4", 0.4, 49.2, 51.1),
            ("Alpha 0.5", 0.5, 49.6, 51.8),
            ("Alpha 0.6", 0.6, 49.4, 51.2),
            ("Alpha 0.7", 0.7, 49.0, 50.0),
            ("Alpha 1", 1, 48.2, 50.0),
        ),
    ),
    "bdl-1": PaperTable(
        "BDL's supplement, Table 1: translation and adversarial learning",
        _BDL | {"bdl.iterations": 1, "bdl.probe": False, "bdl.translate": True, "rounds": 1},
        ("target_path",),
        (
            PaperRow("M(0)", {"rounds": 0, "bdl.translate": False, **_NO_ADVERSARY}, (33.6,)),
            PaperRow("SSL only", {"bdl.translate": False, **_NO_ADVERSARY}, (40.8,)),
            PaperRow("SSL+F", _NO_ADVERSARY, (43.6,)),
            PaperRow("SSL+F+AL", {}, (46.8,)),
        ),
    ),
    "bdl-2": PaperTable(
        "BDL's supplement, Table 2: the segmenter behind the perceptual loss",
        _BDL | {"bdl.probe": True, "bdl.translate": True},
        ("target_path",),
        (
            PaperRow("F(1) + M(0)", {"bdl.iterations": 1, "rounds": 0}, (40.9,)),
            PaperRow("F(2) + M_0(1)", {"bdl.iterations": 2, "rounds": 0}, (None,)),
            PaperRow("F(2) + M_2(1)", {"bdl.iterations": 2, "rounds": 2}, (43.8,)),
        ),
    ),
}

from dataclasses import replace

import pytest

from dpl_core.method.collapse import RoundStats, collapse

CLASSES, SOURCE = ["ground", "crack", "tram"], [94, 1, 5]
FIRST = RoundStats(predicted=[97, 1, 2], confident=[90, 0.6, 0.1], held_out_miou=70)


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        ({"predicted": [99.3, 0.7, 0]}, None),  # The target has no trams; round 0 was never sure of any.
        ({"predicted": [97.9, 0.1, 2]}, "'crack' went from 1.00% of the predicted pixels to 0.10%"),
        ({"predicted": [68, 30, 2]}, "'crack' went from 1.00% of the predicted pixels to 30.00%"),
        ({"held_out_miou": 66}, None),
        ({"held_out_miou": 40}, "held-out source images fell from 70.0 to 40.0"),
        ({"agreement": 85}, None),
        ({"agreement": 30}, "agreed on only 30%"),
    ],
)
def test_signs_of_collapse(change, sign):
    found = collapse(FIRST, replace(FIRST, **change), CLASSES, SOURCE)
    assert sign in found if sign else found is None


def test_a_thin_class_is_guarded_though_it_was_never_confident():
    first = RoundStats(predicted=[94, 6], confident=[80, 0.1])
    assert "'vessel'" in collapse(first, RoundStats([100, 0], [99, 0]), ["tissue", "vessel"], [92, 8])


def test_mending_a_first_model_that_saw_one_class_everywhere_is_no_collapse():
    first = RoundStats(predicted=[95, 4, 1], confident=[90, 1, 0])
    assert collapse(first, RoundStats([15, 60, 25], [10, 50, 20]), CLASSES, [20, 50, 30]) is None

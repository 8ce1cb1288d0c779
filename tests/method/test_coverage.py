import numpy as np

from dpl_core.method.coverage import rank_by_coverage


def three_scenes():
    """Images 0 to 5 show one scene, 6 to 8 a second and 9 a third, all in one class."""
    scenes = np.eye(3)[[0] * 6 + [1] * 3 + [2]]
    vectors = scenes + np.random.default_rng(0).normal(0, 0.01, scenes.shape)
    return np.ones((10, 1)), vectors[:, None]


def test_each_scene_comes_once_before_any_comes_twice_and_the_commonest_first():
    ranked = rank_by_coverage(*three_scenes(), labelled=(), barred=(), count=50)
    assert np.digitize(ranked[:3], [6, 9]).tolist() == [0, 1, 2]
    assert sorted(ranked) == list(range(10))
    assert rank_by_coverage(*three_scenes(), labelled=(), barred=(), count=2) == ranked[:2]


def test_a_labelled_image_covers_its_scene_and_a_barred_one_does_not():
    ranked = rank_by_coverage(*three_scenes(), labelled={0}, barred={6, 7}, count=50)
    assert ranked[:2] == [8, 9]
    assert not {0, 6, 7} & set(ranked)


def test_a_rare_class_counts_as_much_as_a_common_one():
    areas = np.tile([1000.0, 0, 0], (10, 1))
    areas[7, 1] = 3
    vectors = np.random.default_rng(0).normal(size=(10, 3, 8))
    assert rank_by_coverage(areas, vectors, labelled=(), barred=(), count=1) == [7]

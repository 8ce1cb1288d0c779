import torch

from dpl_core.networks.neighbours import refined, sample_bank


class MisledByBrightness:
    """Its features are an image's hue, but it takes any dark pixel for class 1."""

    def encode(self, images):
        return images[..., ::4, ::4]

    def __call__(self, images):
        is_first = (images[:, 0] > images[:, 1]) & (images.sum(1) > 0.5)
        return 2.0 * torch.stack([is_first, ~is_first], dim=1)


def red_beside_green(brightness):
    image = torch.zeros(1, 3, 16, 32)
    image[:, 0, :, :16] = image[:, 1, :, 16:] = brightness
    return image


def test_similar_cells_of_other_images_correct_a_dark_one():
    network, images = MisledByBrightness(), [red_beside_green(value) for value in (0.2, 1, 1, 1)]
    bank = sample_bank(network, lambda index: [images[index]], [0, 1, 2, 3])
    assert network(images[0]).argmax(1).all()
    labels = refined(network, bank, 10, 0, images[0]).argmax(1)
    assert torch.equal(labels, network(images[1]).argmax(1))


def test_an_image_is_not_its_own_neighbour():
    network, image = MisledByBrightness(), torch.cat([red_beside_green(0.2), red_beside_green(1)], dim=2)
    bank = sample_bank(network, lambda _: [image], [0])
    assert torch.equal(refined(network, bank, 10, 0, image), network(image))

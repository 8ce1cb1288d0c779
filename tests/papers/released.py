"""Checkpoints laid out as the authors' are, and their networks as plain functions of those tensors."""

import torch
import torch.nn.functional as F

BGR_MEAN = torch.tensor([104.00698793, 116.66876762, 122.67891434]).view(1, 3, 1, 1)
RESNET_STAGES = {1: (3, 64, 1, 1), 2: (4, 128, 2, 1), 3: (23, 256, 1, 2), 4: (3, 512, 1, 4)}
VGG_GROUPS = {1: (2, 64), 2: (2, 128), 3: (3, 256), 4: (3, 512), 5: (3, 512)}


def convolution(name, *shape, bias=None, gain=1.0):
    weight = gain * torch.randn(shape) / (shape[1] * shape[2] * shape[3] / 2) ** 0.5
    return {f"{name}.weight": weight} | ({f"{name}.bias": 0.1 * torch.randn(bias)} if bias else {})


def norm(name, width, scale=1.0):
    return {
        f"{name}.weight": scale * (0.5 + torch.rand(width)),
        f"{name}.bias": 0.1 * torch.randn(width),
        f"{name}.running_mean": 0.1 * torch.randn(width),
        f"{name}.running_var": 0.5 + torch.rand(width),
        f"{name}.num_batches_tracked": torch.tensor(7),
    }


def deeplab_tensors(seed=0):
    torch.manual_seed(seed)
    tensors, inputs = convolution("conv1", 64, 3, 7, 7, gain=0.02) | norm("bn1", 64), 64
    for stage, (blocks, width, _, _) in RESNET_STAGES.items():
        for block in range(blocks):
            name = f"layer{stage}.{block}"
            tensors |= convolution(f"{name}.conv1", width, inputs, 1, 1) | norm(f"{name}.bn1", width)
            tensors |= convolution(f"{name}.conv2", width, width, 3, 3) | norm(f"{name}.bn2", width)
            tensors |= convolution(f"{name}.conv3", 4 * width, width, 1, 1) | norm(
                f"{name}.bn3", 4 * width, 0.1
            )
            if block == 0:
                tensors |= convolution(f"{name}.downsample.0", 4 * width, inputs, 1, 1) | norm(
                    f"{name}.downsample.1", 4 * width
                )
            inputs = 4 * width
    for branch in range(4):
        tensors |= convolution(f"layer5.conv2d_list.{branch}", 19, 2048, 3, 3, bias=19, gain=0.3)
    return tensors


def deeplab(tensors, images, branches=4):
    def normed(maps, convolution, name, **options):
        parts = (tensors[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(maps, tensors[f"{convolution}.weight"], **options), *parts)

    maps = normed(255 * images.flip(1) - BGR_MEAN, "conv1", "bn1", stride=2, padding=3).relu()
    maps = F.max_pool2d(maps, 3, 2, 1, ceil_mode=True)
    for stage, (blocks, _, stride, rate) in RESNET_STAGES.items():
        for block in range(blocks):
            name = f"layer{stage}.{block}"
            inner = normed(maps, f"{name}.conv1", f"{name}.bn1", stride=1 if block else stride).relu()
            inner = normed(inner, f"{name}.conv2", f"{name}.bn2", padding=rate, dilation=rate).relu()
            if block == 0:
                maps = normed(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride=stride)
            maps = (maps + normed(inner, f"{name}.conv3", f"{name}.bn3")).relu()
    rates = (6, 12, 18, 24)[:branches]
    return sum(
        apply(tensors, f"layer5.conv2d_list.{branch}", maps, padding=rate, dilation=rate)
        for branch, rate in enumerate(rates)
    )


def fcn_tensors():
    torch.manual_seed(0)
    tensors, inputs = {}, 3
    for group, (count, width) in VGG_GROUPS.items():
        for number in range(1, count + 1):
            tensors |= convolution(f"conv{group}_{number}", width, inputs, 3, 3, bias=width)
            inputs = width
    tensors |= convolution("fc6", 4096, 512, 7, 7, bias=4096) | convolution(
        "fc7", 4096, 4096, 1, 1, bias=4096
    )
    for name, inputs, gain in (("score_fr", 4096, 0.01), ("score_pool4", 512, 1), ("score_pool3", 256, 100)):
        tensors |= convolution(name, 19, inputs, 1, 1, bias=19, gain=gain)
    for name, side in (("upscore2", 4), ("upscore_pool4", 4), ("upscore8", 16)):
        tensors |= convolution(name, 19, 19, side, side)
    return tensors


def fcn(tensors, images):
    def up(maps, name, stride):
        return F.conv_transpose2d(maps, tensors[f"{name}.weight"], stride=stride)

    maps, pools = 255 * images.flip(1) - BGR_MEAN, {}
    for group, (count, _) in VGG_GROUPS.items():
        for number in range(1, count + 1):
            maps = apply(
                tensors, f"conv{group}_{number}", maps, padding=100 if group == number == 1 else 1
            ).relu()
        maps = pools[group] = F.max_pool2d(maps, 2, ceil_mode=True)
    maps = apply(tensors, "fc7", apply(tensors, "fc6", maps).relu()).relu()
    scores = up(apply(tensors, "score_fr", maps), "upscore2", 2)
    scores += apply(tensors, "score_pool4", pools[4] / 100)[..., 5:, 5:][
        ..., : scores.shape[2], : scores.shape[3]
    ]
    scores = up(scores, "upscore_pool4", 2)
    scores += apply(tensors, "score_pool3", pools[3] / 10_000)[..., 9:, 9:][
        ..., : scores.shape[2], : scores.shape[3]
    ]
    return up(scores, "upscore8", 8)[..., 31:, 31:][..., : images.shape[2], : images.shape[3]]


def generator_tensors():
    torch.manual_seed(0)
    tensors = convolution("model.1", 64, 3, 7, 7, bias=64) | convolution(
        "model.26", 3, 64, 7, 7, bias=3, gain=0.3
    )
    tensors |= convolution("model.4", 128, 64, 3, 3, bias=128) | convolution(
        "model.7", 256, 128, 3, 3, bias=256
    )
    tensors |= convolution("model.19", 256, 128, 3, 3, bias=128) | convolution(
        "model.22", 128, 64, 3, 3, bias=64
    )
    norms = [2, 5, 8, 20, 23]
    for block in range(10, 19):
        for layer in (1, 5):
            tensors |= convolution(f"model.{block}.conv_block.{layer}", 256, 256, 3, 3, bias=256)
            norms.append(f"{block}.conv_block.{layer + 1}")
    return tensors | {
        f"model.{name}.running_{part}": torch.rand(1) for name in norms for part in ("mean", "var")
    }


def generator(tensors, images):
    def reflected(name, maps, pad):
        return apply(tensors, f"model.{name}", F.pad(maps, [pad] * 4, "reflect"))

    maps = F.instance_norm(reflected(1, 2 * images - 1, 3)).relu()
    for layer in (4, 7):
        maps = F.instance_norm(apply(tensors, f"model.{layer}", maps, stride=2, padding=1)).relu()
    for block in range(10, 19):
        inner = F.instance_norm(reflected(f"{block}.conv_block.1", maps, 1)).relu()
        maps = maps + F.instance_norm(reflected(f"{block}.conv_block.5", inner, 1))
    for layer in (19, 22):
        maps = F.conv_transpose2d(
            maps, tensors[f"model.{layer}.weight"], tensors[f"model.{layer}.bias"], 2, 1, 1
        )
        maps = F.instance_norm(maps).relu()
    return (reflected(26, maps, 3).tanh() + 1) / 2


def apply(tensors, name, maps, **options):
    return F.conv2d(maps, tensors[f"{name}.weight"], tensors[f"{name}.bias"], **options)

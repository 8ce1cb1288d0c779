# VFM-UDA on DINOv2 ViT-L, at full resolution. docs/gpu.md has its cost.
preset: vfm-uda
classes: cityscapes
source: {layout: gta5, root: data/gta5}
target: {layout: cityscapes, root: data/cityscapes, split: train}
test: {layout: cityscapes, root: data/cityscapes, split: val}
source_size: [2560, 1440]
resources: {workers: 4}

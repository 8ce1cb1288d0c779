# The published experiment. See docs/papers.md.
name: gta5-to-cityscapes
preset: paper-resnet101    # or paper-vgg16, or bdl
classes: cityscapes
source: {layout: gta5, root: data/gta5}
target: {layout: cityscapes, root: data/cityscapes, split: train}
test: {layout: cityscapes, root: data/cityscapes, split: val}

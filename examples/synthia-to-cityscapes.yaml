# The published experiment. See docs/papers.md.
name: synthia-to-cityscapes
preset: paper-resnet101    # or paper-vgg16, or bdl
classes: cityscapes
score_classes: synthia16   # or synthia13; rescoring a finished job trains nothing
source: {layout: synthia, root: data/synthia}
target: {layout: cityscapes, root: data/cityscapes, split: train}
test: {layout: cityscapes, root: data/cityscapes, split: val}

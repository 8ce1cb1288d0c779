# Electron micrographs of one specimen to another's. See docs/results.md.
name: membranes
classes: [cell, membrane]
source: {images: data/fields/membranes/source/images, labels: data/fields/membranes/source/labels}
target: {images: data/fields/membranes/target/images}
test: {images: data/fields/membranes/test/images, labels: data/fields/membranes/test/labels}

# White blood cells under a rapid stain, to those of another laboratory. See docs/results.md.
name: blood-cells
classes: [background, cytoplasm, nucleus]
source: {images: data/fields/blood-cells/source/images, labels: data/fields/blood-cells/source/labels}
target: {images: data/fields/blood-cells/target/images}
test: {images: data/fields/blood-cells/test/images, labels: data/fields/blood-cells/test/labels}

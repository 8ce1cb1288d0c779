# Hand-held photographs of carrots and weeds, to those of a field robot. See docs/results.md.
name: crop-weed
classes: [soil, crop, weed]
source: {images: data/fields/crop-weed/source/images, labels: data/fields/crop-weed/source/labels}
target: {images: data/fields/crop-weed/target/images}
test: {images: data/fields/crop-weed/test/images, labels: data/fields/crop-weed/test/labels}

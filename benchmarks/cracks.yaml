# Cracks in asphalt to cracks in masonry. See docs/results.md.
name: cracks
classes: [background, crack]
source: {images: data/fields/cracks/source/images, labels: data/fields/cracks/source/labels}
target: {images: data/fields/cracks/target/images}
test: {images: data/fields/cracks/test/images, labels: data/fields/cracks/test/labels}

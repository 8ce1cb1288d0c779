# CamVid by day to CamVid at dusk. See docs/results.md.
name: day2dusk
classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
source: {images: data/camvid/day-train/images, labels: data/camvid/day-train/labels, unmapped: ignore}
target: {images: data/camvid/dusk-train/images}
test: {images: data/camvid/dusk-test/images, labels: data/camvid/dusk-test/labels, unmapped: ignore}

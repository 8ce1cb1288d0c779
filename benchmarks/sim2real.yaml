# IDDA's simulated drives to CamVid by day. See docs/results.md.
name: sim2real
classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
source:
  images: data/idda/images
  labels: data/idda/labels
  mapping: {
    20: sky, 1: building, 11: building, 5: pole, 6: road, 7: road, 8: pavement, 9: tree, 12: sign, 13: sign,
    2: fence, 10: car, 4: pedestrian, 16: bicyclist, 17: bicyclist, 18: bicyclist,
  }
  unmapped: ignore
target: {images: data/camvid/day-train/images}
test: {images: data/camvid/day-test/images, labels: data/camvid/day-test/labels, unmapped: ignore}

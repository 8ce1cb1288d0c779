# The smallest useful job. Paths are relative to this file.
name: day-to-night
classes: [background, road, car]   # mask value 0 is background, 1 road, 2 car; 255 is ignored
source:
  images: day/images
  labels: day/labels
target:
  images: night/images
test:                              # optional, and only ever scored
  images: night-test/images
  labels: night-test/labels

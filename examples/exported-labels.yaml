# Labels as two annotation tools export them.
name: old-to-new-camera
classes: [background, crack, "joint (sealed)"]
source:
  layout: cvat                     # "Segmentation mask 1.1"; labelmap.txt names the colours
  root: exports/old-camera
  images: photos/old-camera        # only if the export has no JPEGImages
target:
  images: photos/new-camera/**/*.jpg
test:
  layout: roboflow                 # "Semantic segmentation masks"; _classes.csv names the values
  root: exports/new-camera
  split: test

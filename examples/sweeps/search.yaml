# Twelve samples, of which the weaker are stopped after one or two rounds.
job:
  classes: [background, road, car]
  source: {images: day/images, labels: day/labels}
  target: {images: night/images}
  validation: {images: night-validation/images, labels: night-validation/labels}
  rounds: 4
search:
  samples: 12
  algorithm: tpe
  ranges:
    training.learning_rate: {low: 0.00003, high: 0.001, log: true}
    pseudo_labels.rule: [quantile, fixed]

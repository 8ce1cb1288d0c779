# Every combination, with two seeds: eight trials.
job: ../two-folders.yaml
seeds: [0, 1]
grid:
  rounds: [1, 2]
  pseudo_labels.cap: [0.8, 0.9]

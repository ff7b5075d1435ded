# An overlay with the recipe of Lai (2015), for training and inference alike.
scales: [1]
coordinates: false
max_epochs: 1000
steps_per_epoch: 480
patience: true
reuse_patches: true
sample_seed: 0
batch_size: 50
clip_outliers: false
optimizer_name: sgd
learning_rate: 0.01
momentum: 0.0
schedule: constant
precision: fp32
dense: false
raw_centroids: true
prior_correction: false

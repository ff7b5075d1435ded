# An overlay with the recipe of Lai (2015), for training and inference alike.
scales: [1]
coordinates: false
max_epochs: 1000
steps_per_epoch: 480
patience: true
reuse_patches: true
batch_size: 50
optimizer_name: sgd
learning_rate: 0.01
momentum: 0.0
schedule: constant
precision: fp32
dense: false
prior_correction: false

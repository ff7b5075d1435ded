# An overlay with the recipe of Bui, Shin and Moon (2017), for training and inference alike.
max_epochs: 200
steps_per_epoch: 1000
crop_size: 64
batch_size: 4
balanced: false
augment: false
clip_outliers: false
optimizer_name: adam
learning_rate: 0.0002
momentum: 0.97
weight_decay: 0.0005
schedule: quarters
freeze_norm_at: 1.0
dice_weight: 0.0
dropout: 0.2
precision: fp32
window: 64
stride: [8, 16, 16]
combine: vote

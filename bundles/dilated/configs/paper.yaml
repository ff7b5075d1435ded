# An overlay with the recipe of Moeskops and Pluim (2017), for training and inference alike.
val_fraction: 0.3
max_epochs: 10
voxels_per_class: 50000
val_interval: 1
crop_size: 1
batch_size: 200
augment: false
clip_outliers: false
optimizer_name: adam
learning_rate: 0.001
weight_decay: 0.0
schedule: constant
freeze_norm_at: 1.0
dice_weight: 0.0
dropout: 0.5
identity_start: false
precision: fp32

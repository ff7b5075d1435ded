# An overlay for train.yaml that gives the first round of the ready weights. The bundle's page has the command.
# dataset_dir is the IXI heads with their DLMUSE labels, and label_maps_dir is SynthSeg's label maps.
labels:
  csf: 1
  cortex: [100-207, 31, 32, 47, 48]
  white_matter: 81-95
  ventricles: [4, 11, 49-52]
  cerebellum: [38-41, 71-73]
  deep_grey: [23, 30, 36, 37, 55-62, 75, 76]
  brain_stem: 35
output_labels: {csf: 1, cortex: 2, white_matter: 3, ventricles: 4, cerebellum: 5, deep_grey: 6, brain_stem: 7}
fine_tune: false
synthetic_share: 0.9
val_fraction: 0.08
test_fraction: 0.12
crop_size: 32
max_epochs: 30
steps_per_epoch: 200
val_interval: 30  # the last weights count: adults' scores would choose badly for infants
learning_rate: 0.004
dice_weight: 0.3
freeze_norm_at: 0.25

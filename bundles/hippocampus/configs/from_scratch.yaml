# An overlay for train.yaml that reproduces the ready weights. The bundle's page has the command.
# dataset_dir is the IXI heads with their DLMUSE labels; decathlon_dir and label_maps_dir are the other two sets.
labels: {left: 48, right: 47}
output_labels: {left: 1, right: 2}
white_matter: [81, 82, 83, 84, 85, 86, 87, 88, 91, 92, 93, 94, 95]
outer_fluid: [1]
fine_tune: false
val_fraction: 0.08
test_fraction: 0.12
max_epochs: 86
steps_per_epoch: 100
val_interval: 5
val_batches: 24
optimizer_name: muon
learning_rate: 0.005
freeze_norm_at: 0.4

# An overlay for training/helper_network.yaml that trains an inspector. A further one, inspector.yaml of the method,
# gives its examples, features and classes.
model: null  # the model.pt whose errors it learns
batch_size: 8
val_batches: 32
val_crops: 120
widths: [16, 32, 64]
metadata:
  _target_: neurobundles.qc.inspector.metadata_of
  features: "@features"
  classes: "@classes"
  widths: "@widths"
network_def:
  _target_: neurobundles.qc.inspector.Inspector
  in_channels: $@metadata.in_channels
  out_channels: $@metadata.out_channels
  widths: "@widths"
loss: {_target_: neurobundles.qc.inspector.InspectorLoss}
sampler:
  _target_: neurobundles.sampling.kept.KeptExamples
  source: "@examples"
  count: "@crops"
  folder: $Path(@ckpt_dir, 'examples')
  batch_size: "@batch_size"
val_sampler:
  _target_: neurobundles.sampling.kept.KeptExamples
  source: "@val_examples"
  count: "@val_crops"
  folder: $Path(@ckpt_dir, 'val_examples')
  batch_size: "@batch_size"

# An overlay for training/helper_network.yaml that trains extractor.pt.
workers: 0  # processes that make batches
batch_size: 2
max_epochs: 76
metadata:
  _target_: neurobundles.model.metadata.ModelMetadata
  architecture: BrainExtractor
  options: {}
  channels: [image]
  classes: {brain: 1, vault: 2, brain_if_fluid_is_bright: 3, hindbrain: 4, lost: 5, brain_if_misoriented: 6}
  scores_background: false
  spacing_mm: [3.0, 3.0, 3.0]
network_def: {_target_: neurobundles.extraction.network.BrainExtractor}
loss: {_target_: torch.nn.BCEWithLogitsLoss}
sampler:
  _target_: neurobundles.extraction.sampler.WholeHeadSampler
  cases: $@split[0]
  label_maps_dir: "@maps"
  batch_size: "@batch_size"
  workers: "@workers"
val_sampler: {_target_: neurobundles.extraction.sampler.WholeHeadSampler, cases: "$@split[1]"}

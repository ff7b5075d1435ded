# An overlay after qc/train.yaml that trains this folder's inspector.pt.
decathlon_dir: null
crops: 4000  # sound ones; each has damaged copies
max_epochs: 60
features: [z_score, relative, is_empty]
classes: [hippocampus]
examples:
  _target_: neurobundles.methods.hippocampus.damaged_crops.DamagedCrops
  cases: $@split[0]
  model: $Path(@model)
  labels: {left: 48, right: 47}
  white_matter: [81, 82, 83, 84, 85, 86, 87, 88, 91, 92, 93, 94, 95]
  outer_fluid: [1]
  decathlon_dir: $Path(@decathlon_dir) if @decathlon_dir else None
  label_maps_dir: "@maps"
val_examples:
  _target_: neurobundles.methods.hippocampus.damaged_crops.DamagedCrops
  cases: $@split[1]
  model: $Path(@model)
  labels: "%examples#labels"
  white_matter: "%examples#white_matter"
  outer_fluid: "%examples#outer_fluid"

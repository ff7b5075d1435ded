# An overlay after qc/train.yaml that trains this folder's inspector.pt.
crops: 1800  # sound ones; each has damaged copies
val_crops: 40
crop_size: 48
max_epochs: 30
features: [T1, T2, has_T1, has_T2, detail_T1, detail_T2]
classes: [csf, cortex, white_matter, ventricles, cerebellum, deep_grey, brain_stem]
examples:
  _target_: neurobundles.methods.brain_tissue.damaged_crops.DamagedCrops
  cases: $@split[0]
  model: $Path(@model)
  crop_size: "@crop_size"
  label_maps_dir: "@maps"
val_examples:
  _target_: neurobundles.methods.brain_tissue.damaged_crops.DamagedCrops
  cases: $@split[1]
  model: $Path(@model)
  crop_size: "@crop_size"

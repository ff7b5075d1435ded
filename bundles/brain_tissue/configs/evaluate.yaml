# Segment labelled scans with the ready tissue model and score the masks. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, the demo model runs on phantoms
output_dir: output/brain_tissue/evaluate  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the ready weights
labels: null  # the classes' values in these label files, as "{csf: 24, cortex: [3, 42], ...}"; unset, those of the masks
channels: null  # T1 or T2 to read that alone; unset, whichever of them each case has
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
probabilities: false  # also write each class's probability map
save_stripped: false  # also write the brain mask, and the stripped and aligned scans
classes: all  # all of the model's, or iseg for CSF, GM and WM with the values 10, 150 and 250
mirror: false  # average with a left-right mirrored pass
min_blob_mm3: 0.0  # smaller islands go and smaller holes are filled; 0 for neither, as small islands of fluid are real
force: false  # segment scans that seem to be no T1 or T2 of a brain, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.seven_tissue_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: evaluate.yaml, phantom: "@phantom"}
fixed_parts:
  inferer: it adds which contrasts are present, and the position in the brain, to the network's input
  train#deterministic_transforms: an intensity of 0 stands for an absent contrast, and the voxel follows the brain's size

model:
  _target_: neurobundles.methods.brain_tissue.outputs.TissueModelFolder
  bundle_root: "@bundle_root"
  ckpt_dir: "@ckpt_dir"
  channels: "@channels"
  classes: "@classes"
metadata: $@model.own_metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels
architecture: {_target_: neurobundles.methods.brain_tissue.network.TissueUNet, _mode_: callable}
network_def: $@model.build(@architecture)
network: $@network_def.to(@settings.device)

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@model.channels, has_sides: $@metadata.has_sides, any_contrasts: true}
    - {_target_: neurobundles.extraction.stripping.StripHeadd, stripping: $@model.current_own_metadata, device: "@device"}  # only if the training scans lacked the hindbrain
    - {_target_: neurobundles.extraction.transform.ExtractBraind, device: "@device"}
    - {_target_: neurobundles.extraction.alignment.AlignContrastsd, device: "@device"}
    - {_target_: neurobundles.methods.brain_tissue.preprocessing.NameContrastsd}
    - {_target_: neurobundles.methods.brain_tissue.checks.CheckScansd, metadata: $@model.current_metadata, force: "@force"}
    - {_target_: neurobundles.qc.coverage.CheckCoveraged}
    - {_target_: neurobundles.transforms.preprocessing.CropBraind, keep_stripped: "@save_stripped"}
    - {_target_: neurobundles.transforms.preprocessing.ZScored}
    - {_target_: neurobundles.methods.brain_tissue.preprocessing.ToTissueGridd, voxel_mm: "$@metadata.spacing_mm[0]"}
cohort: {_target_: neurobundles.bundle.cohort.Cohort, settings: "@settings", model: "@model", derived_masks: false}
dataset: {_target_: Dataset, data: $@cohort.items(), transform: "@preprocessing"}

inferer:
  _target_: neurobundles.methods.brain_tissue.inferer.TissueInferer
  voxel_mm: $@metadata.spacing_mm[0]
  precision: "@precision"
  mirror: "@mirror"
  mirrored_classes: $@metadata.mirrored_classes
postprocessing:
  _target_: neurobundles.transforms.postprocessing.ComposeThen
  transforms:
    - {_target_: Activationsd, keys: pred, softmax: true}
    - {_target_: neurobundles.methods.brain_tissue.checks.CheckTissued, metadata: $@model.current_own_metadata, needs_hindbrain: $not @model.is_iseg}
    - {_target_: neurobundles.transforms.postprocessing.NativeArgmaxd, keep_probabilities: "@probabilities"}
    - {_target_: neurobundles.transforms.blobs.CleanBlobsd, keys: pred, min_mm3: "@min_blob_mm3", by_centroid: $@metadata.is_left_and_right}
    - {_target_: neurobundles.methods.brain_tissue.outputs.MergeTissuesd, model: "@model"}
    - {_target_: neurobundles.transforms.postprocessing.ToInputGridd, classes: $@model.metadata.classes}
  last:
    - {_target_: neurobundles.transforms.postprocessing.ToInputGridd, classes: $@model.metadata.classes}  # unless that is done
    - {_target_: neurobundles.qc.transforms.MeasureVolumesd, metadata: $@model.current_metadata}
segmenter:
  _target_: neurobundles.bundle.segmenter.Segmenter
  settings: "@settings"
  model: "@model"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"

handlers: []
key_metric: {}
evaluator:
  _target_: neurobundles.bundle.evaluator.CaseEvaluator
  device: $@settings.device
  cohort: "@cohort"
  dataset: "@dataset"
  segmenter: "@segmenter"
  val_handlers: "@handlers"
  key_metric: $@key_metric or @validate#key_metric

# So that the overlay of training also works here. What it adds to preprocessing is used.
train: {deterministic_transforms: [], random_transforms: [], preprocessing: {transforms: []}, handlers: [], sampler: {}, trainer: {}}
validate: {postprocessing: {transforms: []}, key_metric: {}, handlers: [], evaluator: {}}
optimizer: {}
loss: {}
lr_scheduler: {}

run:
  - {_target_: neurobundles.bundle.command.start}
  - $@evaluator.run()

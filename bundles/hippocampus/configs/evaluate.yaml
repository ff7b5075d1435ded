# Segment labelled scans with the ready hippocampus model and score the masks. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, the demo model runs on phantoms
output_dir: output/hippocampus/evaluate  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the ready weights
labels: null  # the classes' values in these label files, as "{left: 17, right: 53}"; unset, those of training
channels: null  # the contrasts to read; if set, they must be the model's
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
probabilities: false  # also write each class's probability map
min_blob_mm3: 500.0  # smaller islands go and smaller holes are filled; 0 for neither
force: false  # segment scans that are not T1-weighted, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: fp32  # auto, bf16 or fp16 save little here, and their rounding moves a voxel or two

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: evaluate.yaml, phantom: "@phantom"}
fixed_parts:
  network_def: it is a cascade of two networks; train other networks with dense3d
  inferer: the second stage looks where the first one points, which other inferers cannot do
  train#deterministic_transforms: the sampler poses and scales heads and crops itself, as the ready weights need

model: {_target_: neurobundles.model.folder.ModelFolder, bundle_root: "@bundle_root", ckpt_dir: "@ckpt_dir", channels: "@channels"}
metadata: $@model.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels
architecture: {_target_: neurobundles.methods.hippocampus.network.TwoStage, _mode_: callable}
network_def: $@model.build(@architecture)
network: $@network_def.to(@settings.device)
coarse_def: $@model.build(@architecture).as_stage('coarse')  # each stage alone, for the model zoo's exports
fine_def: $@model.build(@architecture).as_stage('fine')

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@model.channels, has_sides: $@metadata.has_sides}
    - {_target_: neurobundles.methods.hippocampus.preprocessing.FindBraind, metadata: $@model.current_metadata, device: "@device"}
    - {_target_: neurobundles.transforms.preprocessing.CropBraind}
    - {_target_: neurobundles.transforms.preprocessing.ZScored, clip_outliers: $@metadata.clip_outliers}
    - {_target_: neurobundles.methods.hippocampus.preprocessing.ToHeadd, points_to_brain: "$'follows_extractor' in @metadata.calibration"}
cohort: {_target_: neurobundles.bundle.cohort.Cohort, settings: "@settings", model: "@model", derived_masks: false}
dataset: {_target_: Dataset, data: $@cohort.items(), transform: "@preprocessing"}

inferer:
  _target_: neurobundles.methods.hippocampus.inferer.CascadeInferer
  precision: "@precision"
postprocessing:
  _target_: neurobundles.transforms.postprocessing.ComposeThen
  transforms:
    - {_target_: neurobundles.methods.hippocampus.checks.CheckHeadd, metadata: $@model.current_metadata, force: "@force"}
    - {_target_: neurobundles.transforms.postprocessing.NativeArgmaxd, keep_probabilities: "@probabilities"}
    - {_target_: neurobundles.transforms.blobs.CleanBlobsd, keys: pred, min_mm3: "@min_blob_mm3", by_centroid: $@metadata.is_left_and_right}
    - {_target_: neurobundles.transforms.postprocessing.ToInputGridd, classes: $@metadata.classes}
  last:
    - {_target_: neurobundles.transforms.postprocessing.ToInputGridd, classes: $@metadata.classes}  # unless that is done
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

# Segment scans with the dilated triplanar network. Change any setting above `bundle_root` with --key value.
input: null  # one scan, a folder or a case list; with no scans named, the demo model runs on phantoms
dataset_dir: null  # the model zoo's name for input
output_dir: output/dilated/inference  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the bundle's models/
channels: null  # unset, all the model's contrasts; one alone, as T1, needs a model trained with single_contrasts
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
probabilities: false  # also write each class's probability map
save_stripped: false  # also write the brain mask, and the stripped and aligned scans
mirror: false  # average with a left-right mirrored pass
min_blob_mm3: 0.0  # smaller islands go and smaller holes are filled; 0 for neither, as small islands of fluid are real
tile_size: 192  # longest side of a tile in voxels; smaller takes less memory, with the same result
submission: null  # iseg writes the challenge's subject-N-label files
force: false  # segment scans that are unlike the training data, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.tissue_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: inference.yaml, phantom: "@phantom"}
fixed_parts:
  network_def: its sampler and inferer need the unpadded branches; train other networks with dense3d
  inferer: the network is unpadded, so other inferers would misplace its output

model: {_target_: neurobundles.model.folder.ModelFolder, bundle_root: "@bundle_root", ckpt_dir: "@ckpt_dir", channels: "@channels"}
metadata: $@model.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels
architecture: {_target_: neurobundles.networks.dilated.DilatedTriplanar, _mode_: callable}
network_def: $@model.build(@architecture)
network: $@network_def.to(@settings.device)

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@model.channels, has_sides: $@metadata.has_sides, any_grids: true}
    - {_target_: neurobundles.extraction.stripping.StripHeadd, stripping: $@model.current_metadata, device: "@device"}
    - {_target_: neurobundles.extraction.all_contrasts.AlignAllContrastsd, channels: $@model.channels, device: "@device", force: "@force"}
    - {_target_: neurobundles.qc.coverage.CheckCoveraged, channels: $@model.channels}
    - {_target_: neurobundles.transforms.preprocessing.CropBraind, keep_stripped: "@save_stripped"}
    - {_target_: neurobundles.transforms.preprocessing.ZScored, clip_outliers: $@metadata.clip_outliers}
    - {_target_: neurobundles.qc.transforms.CheckInputd, metadata: $@model.current_metadata, channels: $@model.channels, force: "@force"}
    - {_target_: neurobundles.transforms.preprocessing.ToModelGridd, spacing_mm: $@metadata.spacing_mm}
    - _target_: neurobundles.transforms.preprocessing.ToModelInputd
      transforms:
        - {_target_: Compose, transforms: "@train#deterministic_transforms"}
        - {_target_: Compose, transforms: "@train#preprocessing#transforms"}
      channels: $@model.channels
      model_channels: $@metadata.channels
cohort: {_target_: neurobundles.bundle.cohort.Cohort, settings: "@settings", model: "@model"}
dataset: {_target_: Dataset, data: $@cohort.items(), transform: "@preprocessing"}

inferer:
  _target_: neurobundles.methods.dilated.inferer.DilatedInferer
  tile_size: "@tile_size"
  scores_background: $@metadata.scores_background
  precision: "@precision"
  mirror: "@mirror"
  mirrored_classes: $@metadata.mirrored_classes
postprocessing:
  _target_: neurobundles.transforms.postprocessing.ComposeThen
  transforms:
    - {_target_: Activationsd, keys: pred, softmax: true}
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
evaluator:
  _target_: neurobundles.bundle.evaluator.CaseEvaluator
  device: $@settings.device
  cohort: "@cohort"
  dataset: "@dataset"
  segmenter: "@segmenter"
  val_handlers: "@handlers"

# So that the overlay of training also works here. What it adds to preprocessing is used.
train: {deterministic_transforms: [], random_transforms: [], preprocessing: {transforms: []}, handlers: [], sampler: {}, trainer: {}}
validate: {postprocessing: {transforms: []}, key_metric: {}, handlers: [], evaluator: {}}
optimizer: {}
loss: {}
lr_scheduler: {}

run:
  - {_target_: neurobundles.bundle.command.start}
  - $@evaluator.run()

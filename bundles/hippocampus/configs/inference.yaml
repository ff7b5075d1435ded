# Segment scans with the ready hippocampus model. Change any setting above `bundle_root` with --key value.
input: null  # one scan, a folder or a case list; unset, dataset_dir
dataset_dir: null  # unset as well, the demo model runs on phantoms
output_dir: output/hippocampus/inference  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the ready weights
channels: null  # if set, they must be the model's
probabilities: false  # also write each class's probability map
min_blob_mm3: 500.0  # smaller islands go and smaller holes are filled; 0 for neither
force: false  # segment scans that are not T1-weighted, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: fp32  # auto, bf16 or fp16 save little here, and their rounding moves a voxel or two

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.settings.check_settings, bundle_root: "@bundle_root", config: inference.yaml}
architecture: {_target_: neurobundles.networks.two_stage.TwoStage, _mode_: callable}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
model: {_target_: neurobundles.model.folder.ModelFolder, architecture: "@architecture", bundle_root: "@bundle_root", ckpt_dir: "@ckpt_dir", channels: "@channels"}
batch: {_target_: neurobundles.inference.batch.Batch, settings: "@settings", model: "@model", phantom: "@phantom"}
network_def: $@model.network()
network: $@network_def.to(@device)
coarse_def: $@model.network().as_coarse_stage()  # the first stage alone, for the exports; network_def runs the second
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.preparing.LoadBraind, model: "@model"}
    - {_target_: neurobundles.transforms.heads.ToHeadd}
dataset: {_target_: Dataset, data: $@batch.items(), transform: "@preprocessing"}
inferer:
  _target_: neurobundles.inference.two_stage.TwoStageInferer
  precision: "@precision"
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.sightings.JudgeSightingd, model: "@model", force: "@force"}
    - {_target_: neurobundles.transforms.restoring.MostLikelyClassd, model: "@model"}
    - {_target_: neurobundles.transforms.blobs.CleanBlobsd, keys: pred, min_mm3: "@min_blob_mm3"}
    - {_target_: neurobundles.transforms.restoring.ToInputGridd, model: "@model"}
handlers:
  - {_target_: neurobundles.results.writer.ResultWriter, output: $@batch.output}
evaluator:
  _target_: neurobundles.inference.evaluator.CaseEvaluator
  device: "@device"
  batch: "@batch"
  dataset: "@dataset"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"

run:
  - "@settings"
  - "@dataset"
  - $@evaluator.run()

# Segment labelled scans with 3D-DenseSeg and score the masks. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, the demo model runs on phantoms
output_dir: output/dense3d/evaluate  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the bundle's models/
labels: null  # the classes' values in these label files, if they are not those of training
channels: null  # unset, all the model's contrasts; one alone, as T1, needs a model trained with single_contrasts
probabilities: false  # also write each class's probability map
mirror: false  # average with a left-right mirrored pass
min_blob_mm3: 0.0  # smaller islands go and smaller holes are filled; 0 for neither, as small islands of fluid are real
window: null  # side of the sliding window in voxels; unset, the largest that kept the accuracy in training
stride: null  # steps between windows along R, A and S, as 8,16,16; unset, they overlap just enough
combine: blend  # blend, or vote as the paper does
force: false  # segment scans that are unlike the training data, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.settings.check_settings, bundle_root: "@bundle_root", config: evaluate.yaml}
architecture: {_target_: neurobundles.networks.dense3d.DenseSeg, _mode_: callable}
phantom: {_target_: neurobundles.data.phantoms.tissue_phantom, _mode_: callable}
model: {_target_: neurobundles.model.folder.ModelFolder, architecture: "@architecture", bundle_root: "@bundle_root", ckpt_dir: "@ckpt_dir", channels: "@channels"}
batch: {_target_: neurobundles.inference.batch.Batch, settings: "@settings", model: "@model", phantom: "@phantom", is_scored: true}
network_def: $@model.network()
network: $@network_def.to(@device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: neurobundles.transforms.preparing.LoadBraind, model: "@model", with_label: true, labels: "@labels"}
    - {_target_: neurobundles.transforms.preparing.JudgeScand, model: "@model", force: "@force"}
    - {_target_: neurobundles.transforms.preparing.ToModelGridd, model: "@model"}
dataset: {_target_: Dataset, data: $@batch.items(), transform: "@preprocessing"}
inferer:
  _target_: neurobundles.inference.windows.WindowInferer
  precision: "@precision"
  mirror: "@mirror"
  window: "@window"
  stride: "@stride"
  combine: "@combine"
postprocessing:
  _target_: Compose
  transforms:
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

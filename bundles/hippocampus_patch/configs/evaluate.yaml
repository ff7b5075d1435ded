# Segment labelled scans with a hippocampus patch CNN and score the masks. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, the demo model runs on phantoms
output_dir: output/hippocampus_patch/evaluate  # gets the masks, the tables and report.html
ckpt_dir: null  # holds model.pt, or a folder for each fold; unset, the bundle's models/
labels: null  # the classes' values in these label files, if they are not those of training
channels: null  # if set, they must be the model's
probabilities: false  # also write each class's probability map
mirror: false  # average with a left-right mirrored pass
min_blob_mm3: 500.0  # smaller islands go and smaller holes are filled; 0 for neither
prior_correction: fitted  # undo the class shares of sampling: true, false, or fitted to the validation volumes
dense: true  # false labels patch by patch, with the same result, in minutes to hours
force: false  # segment scans that are unlike the training data, and flag them
part: null  # this task's share of the cases, as 2/8, or slurm in a job array
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.settings.check_settings, bundle_root: "@bundle_root", config: evaluate.yaml}
architecture: {_target_: neurobundles.networks.patch_cnn.PatchCNN, _mode_: callable}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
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
  _target_: neurobundles.inference.patch_cnn.PatchInferer
  precision: "@precision"
  mirror: "@mirror"
  dense: "@dense"
  prior_correction: "@prior_correction"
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

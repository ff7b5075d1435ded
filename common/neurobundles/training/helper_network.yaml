# Trains a network that serves the ready models. An overlay gives its metadata, network_def, loss and both samplers.
# The same command resumes. The weights end up in ckpt_dir as training/model.pt.
dataset_dir: null  # the IXI heads with their DLMUSE labels
label_maps_dir: null  # SynthSeg's whole-head label maps
ckpt_dir: null
init_from: null  # weights to go on from
device: cpu
max_epochs: 36
steps_per_epoch: 100
val_batches: 16
learning_rate: 0.006
freeze_norm_at: 0.4
imports: [$from pathlib import Path, $from neurobundles.model.loading import load_into]
maps: $Path(@label_maps_dir) if @label_maps_dir else None

# The hippocampus model's split, so that the same heads test every ready model.
split:
  _target_: neurobundles.training.split.split_cases
  cases: {_target_: neurobundles.data.finding.find_cases, source: "$Path(@dataset_dir)"}
  seed: 0
  val_fraction: 0.08
  test_fraction: 0.12
network: {_target_: neurobundles.training.stepping.AutocastNetwork, network: $@network_def.to(@device), device: "@device"}
optimizer:
  _target_: neurobundles.training.optimizers.make_optimizer
  network: "@network"
  name: muon
  learning_rate: "@learning_rate"
  weight_decay: 0.02
  momentum: 0.9
budget: {_target_: neurobundles.training.budget.Budget, started: 0, max_minutes: null}
folder: {_target_: neurobundles.training.run_folder.RunFolder, path: "$Path(@ckpt_dir)"}

loop:
  _target_: neurobundles.training.run.TrainingRun
  trainer:
    _target_: SupervisedTrainer
    device: "@device"
    max_epochs: "@max_epochs"
    epoch_length: "@steps_per_epoch"
    train_data_loader: "@sampler"
    network: "@network"
    optimizer: "@optimizer"
    loss_function: "@loss"
    decollate: false
  network: "@network"
  lr_scheduler: {_target_: neurobundles.training.schedule.BudgetLR, optimizer: "@optimizer", budget: "@budget"}
  budget: "@budget"
  validation:
    _target_: neurobundles.training.validation.Validation
    interval: "@max_epochs"  # the last weights count; so few cases would choose by chance
    evaluator:
      _target_: SupervisedEvaluator
      device: "@device"
      val_data_loader:
        _target_: neurobundles.sampling.batches.FixedBatches
        sampler: "@val_sampler"
        count: "@val_batches"
      network: "@network"
      key_val_metric:
        val_loss:
          _target_: ignite.metrics.Loss
          loss_fn: "@loss"
          output_transform: $monai.handlers.from_engine(['pred', 'label'])
      metric_cmp_fn: {_target_: operator.lt, _mode_: callable}
      decollate: false
  folder: "@folder"
  freeze_norm_at: "@freeze_norm_at"

initialize:
  - {_target_: neurobundles.runtime.reuse_freed_memory}
  - $torch.manual_seed(0)
  - $@folder.work.mkdir(parents=True, exist_ok=True)
run:
  - $load_into(@network_def, Path(@init_from)) if @init_from else None
  - $@loop.resume() if @folder.state.exists() else None
  - $@loop.train(@metadata)

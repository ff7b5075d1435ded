# Train a hippocampus patch CNN. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; unset, the bundle's models/
variant: triplanar  # stacked, triplanar or 3d
max_minutes: null  # a time budget; the schedule is fitted to it
labels: null  # class names and values, as "{left: 48, right: 47}"; unset, they are read from the data
channels: T1  # the contrasts to use
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.2  # share of the subjects to validate on, unless they are named
test_fraction: 0.2  # share of the subjects to keep out, unless they are named
init_from: null  # a model to fine-tune
strip: true  # remove the skull from raw heads; false trains on them whole
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the initial weights and the samples
sample_seed: null  # for the samples alone; unset, seed
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
patch_size: null  # side of a patch in voxels; unset, 24, or 20 for 3d
slices: 7  # slices in a patch of the stacked variant
scales: [1]  # for the triplanar variant, [1, 2] adds patches twice as wide at half the resolution
coordinates: false  # give the hidden layer each voxel's place and its spatial prior
max_epochs: 100  # training ends here, or earlier with max_minutes or patience
steps_per_epoch: 480  # one pass: 24,000 patches
val_interval: 1  # passes between validations
val_batches: 160  # batches of validation patches, drawn once
patience: false  # stop once the second half of the run has not lowered the validation error by 1%
reuse_patches: false  # draw one pass of patches and repeat it
batch_size: 50  # patches per step
clip_outliers: true  # clip voxels far beyond all others before z-scoring
optimizer_name: adadelta  # adadelta, or sgd with a learning_rate near 0.01
learning_rate: 1.0  # the highest rate of the schedule
momentum: 0.0  # SGD's momentum, or Adam's first beta
weight_decay: 0.0  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: train.yaml, phantom: "@phantom"}
fixed_parts:
  network_def: its sampler and inferer need the patch towers; train other networks with dense3d

split: {_target_: neurobundles.bundle.training.Split, settings: "@settings"}
plan:
  _target_: neurobundles.bundle.training.plan_training
  settings: "@settings"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
metadata: $@plan.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels

network_def:
  _target_: neurobundles.networks.patch_cnn.PatchCNN
  in_channels: "@in_channels"
  out_channels: "@out_channels"
  variant: "@variant"
  patch_size: "@patch_size"
  slices: "@slices"
  scales: "@scales"
  coordinates: "@coordinates"
network: $@network_def.to(@settings.device)
autocast_network: {_target_: neurobundles.training.stepping.AutocastNetwork, network: "@network", device: "@device", precision: "@precision"}
parallel_network: "@autocast_network"
loss: {_target_: neurobundles.training.losses.SegmentationLoss}
optimizer:
  _target_: neurobundles.training.optimizers.make_optimizer
  network: "@network"
  name: "@optimizer_name"
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  momentum: "@momentum"
budget: {_target_: neurobundles.training.budget.Budget, started: $@settings.started, max_minutes: "@max_minutes"}
lr_scheduler:
  _target_: neurobundles.training.schedule.BudgetLR
  optimizer: "@optimizer"
  budget: "@budget"
  shape: "@schedule"
  starts_gently: $bool(@plan.start)
key_metric: null  # takes the place of validate#key_metric

train:
  deterministic_transforms: []  # yours, after our preprocessing; inference needs them too
  random_transforms: []  # yours, anew for every sample
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@metadata.channels, label_scheme: $@metadata.label_scheme, any_grids: true}
      - {_target_: neurobundles.extraction.stripping.StripHeadd, stripping: $@plan.current_metadata, device: "@device"}
      - {_target_: neurobundles.extraction.all_contrasts.AlignAllContrastsd, channels: $@metadata.channels, device: "@device", force: "@force"}
      - {_target_: neurobundles.transforms.preprocessing.CropBraind}
      - {_target_: neurobundles.transforms.preprocessing.ZScored, clip_outliers: $@metadata.clip_outliers}
      - {_target_: neurobundles.transforms.preprocessing.ToModelGridd, spacing_mm: $@metadata.spacing_mm}
      - {_target_: neurobundles.transforms.preprocessing.ToModelInputd, transforms: "@train#deterministic_transforms"}
  dataset:
    _target_: neurobundles.training.datasets.PreprocessedCases
    data: $@split.train
    transform: "@train#preprocessing"
    scans: $@plan.scans
  sampler:
    _target_: neurobundles.methods.hippocampus_patch.sampler.EdgeSampler
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    region: $@network.region
    views: $@network.views
    device: "@device"
    random_transforms: "@train#random_transforms"
    spacing_mm: $@metadata.spacing_mm
    seed: $@seed if @sample_seed is None else @sample_seed
    period: $@steps_per_epoch if @reuse_patches else None
  inferer: {_target_: SimpleInferer}
  handlers: []
  trainer:
    _target_: SupervisedTrainer
    device: $@settings.device
    max_epochs: "@max_epochs"
    epoch_length: "@steps_per_epoch"
    train_data_loader: "@train#sampler"
    network: "@parallel_network"
    inferer: "@train#inferer"
    optimizer: "@optimizer"
    loss_function: {_target_: neurobundles.training.losses.training_loss, loss: "@loss"}
    train_handlers: "@train#handlers"
    optim_set_to_none: true

validate:
  preprocessing: "@train#preprocessing"
  dataset:
    _target_: neurobundles.training.datasets.PreprocessedCases
    data: $@split.val
    transform: "@validate#preprocessing"
    scans: $@plan.scans
  cases: $@validate#dataset or @train#dataset.first_few()
  sampler:
    _target_: neurobundles.methods.hippocampus_patch.sampler.EdgeSampler
    dataset: "@validate#cases"
    batch_size: "@batch_size"
    region: $@network.region
    views: $@network.views
    device: "@device"
    seed: 0
  dataloader:
    _target_: neurobundles.sampling.batches.FixedBatches
    sampler: "@validate#sampler"
    count: $@val_batches if @plan.val else max(@val_batches // 5, 1)  # training cases only show a collapse
  inferer: {_target_: SimpleInferer}
  postprocessing: {_target_: neurobundles.methods.hippocampus_patch.calibration.patches_as_volume, _mode_: callable}
  key_metric:
    val_patch_accuracy:
      _target_: ignite.metrics.Accuracy
      output_transform: {_target_: neurobundles.methods.hippocampus_patch.calibration.classes_of, _mode_: callable}
  handlers: []
  evaluator:
    _target_: SupervisedEvaluator
    device: $@settings.device
    val_data_loader: "@validate#dataloader"
    network: "@autocast_network"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: $@key_metric or @validate#key_metric
    metric_cmp_fn: {_target_: neurobundles.training.validation.comparison_for, key_metric: $@key_metric or @validate#key_metric}
    val_handlers: "@validate#handlers"
    decollate: false

learn_region: {_target_: neurobundles.methods.hippocampus_patch.sampler.LearnRegion, network: "@network", sampler: "@train#sampler", only_widens: $bool(@plan.start)}
fit_prior:
  _target_: neurobundles.methods.hippocampus_patch.calibration.FitPriorStrength
  precision: "@precision"
  cases: "@validate#cases"
  device: "@device"
patience_rule: {_target_: neurobundles.training.schedule.is_out_of_patience, _mode_: callable}
training:
  _target_: neurobundles.bundle.training.TrainingCommand
  settings: "@settings"
  split: "@split"
  plan: "@plan"
  preparation: ["@learn_region"]
  calibration: ["@fit_prior"]
  loop:
    _target_: neurobundles.training.run.TrainingRun
    trainer: "@train#trainer"
    handlers: "@train#handlers"
    network: "@autocast_network"
    lr_scheduler: "@lr_scheduler"
    budget: "@budget"
    validation:
      _target_: neurobundles.training.validation.Validation
      evaluator: "@validate#evaluator"
      interval: "@val_interval"
      has_cases: $bool(@plan.val)
    folder: {_target_: neurobundles.bundle.training.run_folder, settings: "@settings"}
    should_stop: $@patience_rule if @patience else None
    seed: "@seed"

# So that an overlay for inference also works here. These are not used.
preprocessing: {transforms: []}
postprocessing: {transforms: []}
inferer: {}
handlers: []
evaluator: {}

run:
  - {_target_: neurobundles.bundle.command.start}
  - $@training.run()

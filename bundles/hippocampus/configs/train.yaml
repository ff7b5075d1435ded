# Fine-tune the ready hippocampus model on your own left and right labels.
# Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; name one, as the bundle's models/ holds the ready weights
max_minutes: null  # a time budget; the schedule is fitted to it
labels: {left: 1, right: 2}  # each side's values in the label files; others are background
channels: T1  # the contrast to use
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.1  # share of the subjects to validate on, unless they are named
test_fraction: 0.0  # share of the subjects to keep out, unless they are named
init_from: null  # the model to fine-tune; unset, the ready one
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the initial weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
max_epochs: 20  # training ends here, or earlier with max_minutes
steps_per_epoch: 50  # steps between checkpoints
val_interval: 2  # epochs between validations
val_batches: 16  # batches of validation crops, drawn once
batch_size: 4  # crops per step
optimizer_name: muon  # muon, adamw, adam, sgd or adadelta
learning_rate: 0.002  # the highest rate of the schedule
momentum: 0.9  # Adam's first beta
weight_decay: 0.02  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
freeze_norm_at: 0.0  # share of the run after which batch norm keeps its statistics; 1 for never
fine_tune: true  # start from the ready weights; false starts from random ones, and needs white_matter
white_matter: null  # the values of white matter, if the label files mark the whole brain; the coarse stage then learns too
outer_fluid: null  # the values of the fluid around the brain, if the label files mark it
decathlon_dir: null  # the Decathlon's hippocampus crops, as a further protocol
label_maps_dir: null  # whole-head label maps for synthetic scans, as a further protocol
output_labels: null  # the values to write in masks; unset, those of labels
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: train.yaml, phantom: "@phantom"}
fixed_parts:
  network_def: it is a cascade of two networks; train other networks with dense3d
  train#deterministic_transforms: the sampler poses and scales heads and crops itself, as the ready weights need
  train#random_transforms: the sampler poses and scales heads and crops itself, as the ready weights need
  loss: the two stages have soft targets, of which each data set knows only some
  key_metric: validation sees crops with such targets; evaluate.yaml takes any metric
  validate#key_metric: validation sees crops with such targets; evaluate.yaml takes any metric

split: {_target_: neurobundles.bundle.training.Split, settings: "@settings", derived_masks: false}
plan:
  _target_: neurobundles.bundle.training.plan_training
  settings: "@settings"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
metadata: $@plan.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels

network_def:
  _target_: neurobundles.methods.hippocampus.network.TwoStage
  in_channels: "@in_channels"
  out_channels: "@out_channels"
network: $@network_def.to(@settings.device)
trainable_network:
  _target_: neurobundles.methods.hippocampus.training.with_trainable_stages
  network: "@network"
  has_whole_brains: $bool(@white_matter or @metadata.phantom_size)
  is_pretrained: $bool(@plan.start)
autocast_network: {_target_: neurobundles.training.stepping.AutocastNetwork, network: "@trainable_network", device: "@device", precision: "@precision"}
parallel_network: "@autocast_network"
loss: {_target_: neurobundles.methods.hippocampus.training.PartialLoss}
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
  deterministic_transforms: []
  random_transforms: []
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@metadata.channels, label_scheme: $@metadata.label_scheme}
      - {_target_: neurobundles.transforms.preprocessing.CropBraind}
      - {_target_: neurobundles.transforms.preprocessing.ZScored, clip_outliers: $@metadata.clip_outliers}
      - _target_: neurobundles.methods.hippocampus.heads.ToTrainingHeadd
        classes: $@metadata.classes
        white_matter: "@white_matter"
        outer_fluid: "@outer_fluid"
        is_phantom: $bool(@metadata.phantom_size)
  dataset:
    _target_: neurobundles.training.datasets.PreprocessedCases
    data: $@split.train
    transform: "@train#preprocessing"
    scans: $@plan.scans
    keys: [head]
  sampler:
    _target_: neurobundles.methods.hippocampus.sampler.HeadSampler
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    decathlon_dir: "@decathlon_dir"
    label_maps_dir: "@label_maps_dir"
    device: "@device"
    seed: "@seed"
  inferer: {_target_: SimpleInferer}
  handlers: []
  trainer:
    _target_: SupervisedTrainer
    device: $@settings.device
    max_epochs: "@max_epochs"
    epoch_length: "@steps_per_epoch"
    train_data_loader: "@train#sampler"
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@parallel_network"
    inferer: "@train#inferer"
    optimizer: "@optimizer"
    loss_function: "@loss"
    train_handlers: "@train#handlers"
    optim_set_to_none: true

validate:
  preprocessing: "@train#preprocessing"
  dataset:
    _target_: neurobundles.training.datasets.PreprocessedCases
    data: $@split.val
    transform: "@validate#preprocessing"
    scans: $@plan.scans
    keys: [head]
  cases: $@validate#dataset or @train#dataset.first_few()
  sampler:
    _target_: neurobundles.methods.hippocampus.sampler.HeadSampler
    dataset: "@validate#cases"
    batch_size: "@batch_size"
    decathlon_dir: "@decathlon_dir"
    label_maps_dir: "@label_maps_dir"
    device: "@device"
    seed: 0
    is_validation: true
  dataloader:
    _target_: neurobundles.sampling.batches.FixedBatches
    sampler: "@validate#sampler"
    count: $@val_batches if @plan.val else max(@val_batches // 5, 1)  # training cases only show a collapse
  inferer: {_target_: SimpleInferer}
  postprocessing: null
  key_metric:
    val_dice:
      _target_: ignite.metrics.Average
      output_transform: {_target_: neurobundles.methods.hippocampus.training.crop_dice, _mode_: callable}
  handlers: []
  evaluator:
    _target_: SupervisedEvaluator
    device: $@settings.device
    val_data_loader: "@validate#dataloader"
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@autocast_network"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: $@key_metric or @validate#key_metric
    metric_cmp_fn: {_target_: neurobundles.training.validation.comparison_for, key_metric: $@key_metric or @validate#key_metric}
    val_handlers: "@validate#handlers"
    decollate: false

describe_heads: {_target_: neurobundles.methods.hippocampus.training.DescribeHeads, sampler: "@train#sampler", output_labels: "@output_labels"}
training:
  _target_: neurobundles.bundle.training.TrainingCommand
  settings: "@settings"
  split: "@split"
  plan: "@plan"
  preparation: ["@describe_heads"]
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
    freeze_norm_at: "@freeze_norm_at"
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

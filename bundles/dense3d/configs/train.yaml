# Train 3D-DenseSeg. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; unset, the bundle's models/
max_minutes: null  # a time budget; the schedule is fitted to it
labels: null  # class names and values, as "{GM: [3, 42], WM: 2}"; unset, they are read from the data
channels: null  # the contrasts to use, as T1,T2; unset, all that the data has
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.1  # share of the subjects to validate on, unless they are named
test_fraction: 0.0  # share of the subjects to keep out, unless they are named
init_from: null  # a model to fine-tune
strip: true  # remove the skull from raw heads; false trains on them whole
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the initial weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
max_epochs: 500  # training ends here, or earlier with max_minutes
steps_per_epoch: 200  # steps between checkpoints
val_interval: 4  # epochs between validations
crop_size: null  # side of a training crop in voxels, a multiple of 16; unset, it suits the device and the data
batch_size: null  # crops per step; unset, it suits the device
balanced: true  # centre crops on each class alike, not on any brain voxel
augment: true  # rotate, scale and mirror the crops, and change them as other scanners would
effect_chance: 0.3  # of each of those scanner effects, for each sample
single_contrasts: false  # also learn each contrast alone, so that inference can take --channels T1
clip_outliers: true  # clip voxels far beyond all others before z-scoring
optimizer_name: muon  # muon, adamw, adam, sgd or adadelta
learning_rate: 0.01  # the highest rate of the schedule
momentum: 0.9  # Adam's first beta
weight_decay: 0.01  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
freeze_norm_at: 0.3  # share of the run after which batch norm keeps its statistics; 1 for never
dice_weight: 1.0  # weight of the Dice loss beside cross-entropy
dropout: 0.0  # share of features dropped after each layer of a dense block
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.tissue_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: train.yaml, phantom: "@phantom"}

split: {_target_: neurobundles.bundle.training.Split, settings: "@settings"}
plan:
  _target_: neurobundles.bundle.training.plan_training
  settings: "@settings"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
metadata: $@plan.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels
patch_plan:
  _target_: neurobundles.training.patch_plan.plan_patches
  metadata: "@metadata"
  device: "@device"
  crop_size: "@crop_size"
  batch_size: "@batch_size"
  on_cpu: {crop: 32, batch: 2}
  on_gpu: {crop: 64, batch: 4}
  multiple: 16

network_def:
  _target_: neurobundles.networks.dense3d.DenseSeg
  in_channels: "@in_channels"
  out_channels: "@out_channels"
  dropout: "@dropout"
network: $@network_def.to(@settings.device)
autocast_network: {_target_: neurobundles.training.stepping.AutocastNetwork, network: "@network", device: "@device", precision: "@precision"}
parallel_network: "@autocast_network"
loss: {_target_: neurobundles.training.losses.SegmentationLoss, dice_weight: "@dice_weight"}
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
inferer: {_target_: neurobundles.inferers.windows.WindowInferer, precision: "@precision", calibration: $@choose_window.while_training}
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
    _target_: neurobundles.sampling.crops.CropSampler
    dataset: "@train#dataset"
    batch_size: $@patch_plan.batch
    crop_size: $@patch_plan.crop
    balanced: "@balanced"
    augment: "@augment"
    effect_chance: "@effect_chance"
    mirror: $@metadata.is_symmetric
    single_contrasts: $@metadata.takes_single_contrasts
    random_transforms: "@train#random_transforms"
    spacing_mm: $@metadata.spacing_mm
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
  dataloader: {_target_: neurobundles.training.datasets.WholeVolumes, dataset: $@validate#cases}
  inferer: "@inferer"
  postprocessing:
    _target_: Compose
    transforms:
      - {_target_: neurobundles.training.validation.OneHotPaird}
  key_metric:
    val_dice:
      _target_: MeanDice
      include_background: false
      output_transform: $monai.handlers.from_engine(['pred', 'label'])
  handlers: []
  evaluator:
    _target_: SupervisedEvaluator
    device: $@settings.device
    val_data_loader: "@validate#dataloader"
    network: "@network"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: $@key_metric or @validate#key_metric
    metric_cmp_fn: {_target_: neurobundles.training.validation.comparison_for, key_metric: $@key_metric or @validate#key_metric}
    val_handlers: "@validate#handlers"

choose_window:
  _target_: neurobundles.methods.dense3d.calibration.ChooseWindow
  network: "@network"
  crop_size: $@patch_plan.crop
  precision: "@precision"
  cases: "@validate#cases"
  device: "@device"
score_single_contrasts:
  _target_: neurobundles.training.calibration.ScoreSingleContrasts
  inferer: "@validate#inferer"
  cases: "@validate#cases"
  device: "@device"
training:
  _target_: neurobundles.bundle.training.TrainingCommand
  settings: "@settings"
  split: "@split"
  plan: "@plan"
  preparation: [$@choose_window.prepare]
  calibration: ["@choose_window", "@score_single_contrasts"]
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
handlers: []
evaluator: {}

run:
  - {_target_: neurobundles.bundle.command.start}
  - $@training.run()

# Fine-tune the ready tissue model on your own labels. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; name one, as the bundle's models/ holds the ready weights
max_minutes: null  # a time budget; the schedule is fitted to it
labels: {csf: 1, cortex: 2, white_matter: 3, ventricles: 4, cerebellum: 5, deep_grey: 6, brain_stem: 7}  # or your own classes; other values are background
channels: [T1, T2]  # each case may have either or both
series: null  # the DICOM series to take, by number or description, as 5,7; unset, all that fit
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.1  # share of the subjects to validate on, unless they are named
test_fraction: 0.0  # share of the subjects to keep out, unless they are named
init_from: null  # the model to fine-tune; unset, the ready one
force: false  # accept cases whose contrasts repeat those of another
seed: 0  # for the split, the initial weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
max_epochs: 20  # training ends here, or earlier with max_minutes
steps_per_epoch: 50  # steps between checkpoints
val_interval: 5  # epochs between validations
crop_size: 40  # side of a training crop in voxels, a multiple of 8
batch_size: 4  # crops per step
optimizer_name: muon  # muon, adamw, adam, sgd or adadelta
learning_rate: 0.005  # the highest rate of the schedule
momentum: 0.9  # Adam's first beta
weight_decay: 0.02  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
freeze_norm_at: 0.0  # share of the run after which batch norm keeps its statistics; 1 for never
dice_weight: 1.0  # weight of the Dice loss beside cross-entropy
fine_tune: true  # start from the ready weights; false starts from random ones, as another network_def must
voxel_mm: 1.15  # the network's voxel in an adult's brain; a smaller brain gets smaller ones
label_maps_dir: null  # whole-head label maps with FreeSurfer's numbers, to mix in synthetic scans
synthetic_share: 0.5  # share of the crops that are synthetic, if there are label maps
output_labels: null  # the values to write in masks; unset, those of labels
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.bundle.command.bundle_root}
phantom: {_target_: neurobundles.data.phantoms.seven_tissue_phantom, _mode_: callable}
settings: {_target_: neurobundles.bundle.command.read_settings, bundle_root: "@bundle_root", config: train.yaml, phantom: "@phantom"}
fixed_parts:
  inferer: it adds which contrasts are present, and the position in the brain, to the network's input
  train#deterministic_transforms: an intensity of 0 stands for an absent contrast, and the voxel follows the brain's size
  train#random_transforms: the sampler poses the crops and gives them a scanner's effects before it adds their position
  validate#inferer: it adds which contrasts are present, and the position in the brain, to the network's input

split: {_target_: neurobundles.bundle.training.Split, settings: "@settings", derived_masks: false}
plan:
  _target_: neurobundles.bundle.training.plan_training
  settings: "@settings"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
  spacing_mm: ["@voxel_mm", "@voxel_mm", "@voxel_mm"]
  any_contrasts: true
  extra_channels: [has_T1, has_T2, right, anterior, superior, detail_T1, detail_T2]
metadata: $@plan.metadata
in_channels: $@metadata.in_channels
out_channels: $@metadata.out_channels

network_def:
  _target_: neurobundles.methods.brain_tissue.network.TissueUNet
  in_channels: "@in_channels"
  out_channels: "@out_channels"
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
inferer: {_target_: neurobundles.methods.brain_tissue.inferer.TissueInferer, voxel_mm: "$@metadata.spacing_mm[0]", precision: "@precision"}
key_metric: null  # takes the place of validate#key_metric

train:
  deterministic_transforms: []
  random_transforms: []
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: neurobundles.transforms.loading.LoadScand, channels: $@metadata.channels, label_scheme: $@metadata.label_scheme, any_contrasts: true}
      - {_target_: neurobundles.extraction.transform.ExtractBraind, device: "@device"}
      - {_target_: neurobundles.extraction.alignment.AlignContrastsd, device: "@device"}
      - {_target_: neurobundles.methods.brain_tissue.preprocessing.NameContrastsd}
      - {_target_: neurobundles.transforms.preprocessing.CropBraind}
      - {_target_: neurobundles.transforms.preprocessing.ZScored}
      - {_target_: neurobundles.methods.brain_tissue.preprocessing.ToTissueGridd, voxel_mm: "$@metadata.spacing_mm[0]"}
  dataset:
    _target_: neurobundles.training.datasets.PreprocessedCases
    data: $@split.train
    transform: "@train#preprocessing"
    scans: $@plan.scans
  sampler:
    _target_: neurobundles.methods.brain_tissue.sampler.TissueSampler
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    crop_size: "@crop_size"
    voxel_mm: $@metadata.spacing_mm[0]
    label_maps_dir: "@label_maps_dir"
    synthetic_share: "@synthetic_share"
    mirror: $@metadata.is_symmetric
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

describe_model:
  _target_: neurobundles.methods.brain_tissue.training.DescribeTissueModel
  plan: "@plan"
  device: "@device"
  output_labels: "@output_labels"
  has_synthetic_scans: $bool(@label_maps_dir)
fit_output_layer: {_target_: neurobundles.methods.brain_tissue.training.FitOutputLayer, network: "@network", sampler: "@train#sampler", start: $@plan.start}
training:
  _target_: neurobundles.bundle.training.TrainingCommand
  settings: "@settings"
  split: "@split"
  plan: "@plan"
  preparation: ["@describe_model", "@fit_output_layer"]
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

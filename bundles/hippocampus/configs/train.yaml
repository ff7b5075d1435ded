# Fine-tune the ready hippocampus model on your own left and right labels.
# Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; name one, as the bundle's models/ holds the ready weights
max_minutes: null  # a time budget; the schedule is fitted to it
labels: {left: 1, right: 2}  # the two values in the label files; others are background
channels: T1  # the contrast to use
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.1  # share of the subjects to validate on, unless they are named
test_fraction: 0.0  # share of the subjects to keep out, unless they are named
init_from: null  # the model to fine-tune; unset, the ready one
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the first weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
max_epochs: 20  # training ends here, or earlier with max_minutes
steps_per_epoch: 50  # steps between checkpoints
val_interval: 2  # epochs between validations
val_batches: 16  # batches of validation crops, drawn once
batch_size: 4  # crops per step
optimizer_name: muon  # muon, adamw, adam, sgd or adadelta
learning_rate: 0.002  # at its highest
momentum: 0.9  # Adam's first beta
weight_decay: 0.02  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
freeze_norm_at: 0.0  # share of the run after which batch norm keeps its statistics; 1 for never
fine_tune: true  # false starts from random weights, as from_scratch.yaml does
white_matter: null  # its values, if the label files mark the whole brain; the coarse stage then learns too
outer_fluid: null  # values in such files that mark the fluid around the brain
decathlon_dir: null  # the Decathlon's hippocampus crops, as a second protocol
label_maps_dir: null  # whole-head label maps for synthetic scans, as a third
output_labels: null  # the values to write in masks; unset, those of labels
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.training.run_folder.training_settings, bundle_root: "@bundle_root"}
architecture: {_target_: neurobundles.networks.two_stage.TwoStage, _mode_: callable}
phantom: {_target_: neurobundles.data.phantoms.hippocampus_phantom, _mode_: callable}
split: {_target_: neurobundles.training.split.Split, settings: "@settings", phantom: "@phantom"}
job:
  _target_: neurobundles.training.job.Job
  settings: "@settings"
  bundle_root: "@bundle_root"
  architecture: "@architecture"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
  split: "@split"
  from_shipped_weights: "@fine_tune"
network_def: {_target_: neurobundles.training.two_stage.with_teachable_stages, network: $@job.network(), white_matter: "@white_matter"}
network: $@network_def.to(@device)
trainee: {_target_: neurobundles.training.stepping.Trainee, network: "@network", device: "@device", precision: "@precision"}
parallel_trainee: "@trainee"
optimizer:
  _target_: neurobundles.training.optimizers.make_optimizer
  network: "@network"
  name: "@optimizer_name"
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  momentum: "@momentum"

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: neurobundles.transforms.preparing.LoadBraind, model: "@job", with_label: true}
      - {_target_: neurobundles.transforms.heads.ToTrainingHeadd, model: "@job", tissues: {white_matter: "@white_matter", outer_fluid: "@outer_fluid"}}
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.train, transform: "@train#preprocessing", keys: [head]}
  sampler:
    _target_: neurobundles.transforms.head_sampler.HeadSampler
    dataset: "@train#dataset"
    device: "@device"
    seed: "@seed"
    batch_size: "@batch_size"
    decathlon_dir: "@decathlon_dir"
    label_maps_dir: "@label_maps_dir"
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: neurobundles.training.schedule.Schedule, job: "@job", trainee: "@trainee", shape: "@schedule", freeze_norm_at: "@freeze_norm_at"}
    - {_target_: neurobundles.training.validation.KeepBest, job: "@job", network: "@network", validator: "@validate#evaluator", interval: "@val_interval"}
    - {_target_: neurobundles.training.history.History, job: "@job", score_name: val_dice}
    - {_target_: neurobundles.training.checkpoints.Checkpoints, progress: $@job.progress, path: $@job.folder.state, seed: "@seed"}
  trainer:
    _target_: SupervisedTrainer
    device: "@device"
    max_epochs: "@max_epochs"
    epoch_length: "@steps_per_epoch"
    train_data_loader: "@train#sampler"
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@parallel_trainee"
    inferer: "@train#inferer"
    optimizer: "@optimizer"
    loss_function: {_target_: neurobundles.training.two_stage.PartialLoss}
    train_handlers: "@train#handlers"
    amp: $@trainee.scales_gradients
    decollate: false
    optim_set_to_none: true

validate:
  preprocessing: "@train#preprocessing"
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.val, transform: "@validate#preprocessing", keys: [head]}
  sampler:
    _target_: neurobundles.transforms.head_sampler.HeadSampler
    dataset: "@validate#dataset"
    device: "@device"
    seed: 0
    batch_size: "@batch_size"
    decathlon_dir: "@decathlon_dir"
    label_maps_dir: "@label_maps_dir"
    is_validation: true
  inferer: {_target_: SimpleInferer}
  postprocessing: null
  key_metric:
    score: {_target_: neurobundles.training.validation.Score, measure: {_target_: neurobundles.training.two_stage.crop_dice, _mode_: callable}}
  handlers: []
  evaluator:
    _target_: SupervisedEvaluator
    device: "@device"
    val_data_loader: {_target_: neurobundles.transforms.samplers.FixedBatches, sampler: "@validate#sampler", count: "@val_batches"}
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@trainee"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: "@validate#key_metric"
    val_handlers: "@validate#handlers"
    decollate: false

describe_heads: {_target_: neurobundles.training.two_stage.DescribeHeads, sampler: "@train#sampler", output_labels: "@output_labels"}

run:
  - "@settings"
  - $@job.train(@train#trainer, [@describe_heads])

# Train the dilated triplanar network. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; unset, the bundle's models/
variant: combined  # shared, separate or combined
max_minutes: null  # a time budget; the schedule is fitted to it
labels: null  # class names and values, as "{GM: 2, WM: 3}"; unset, they are read from the data
channels: null  # the contrasts to use, as T1,T2; unset, all that the data has
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.1  # share of the subjects to validate on, unless they are named
test_fraction: 0.0  # share of the subjects to keep out, unless they are named
init_from: null  # a model to fine-tune
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the first weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
max_epochs: 300  # training ends here, or earlier with max_minutes
steps_per_epoch: 50  # steps between checkpoints
voxels_per_class: null  # if set, an epoch has this many samples per class and case instead
val_interval: 4  # epochs between validations
crop_size: null  # side of the cube that one sample labels, 1 in the paper; unset, it suits the device and the data
batch_size: null  # tiles per step, each centred on any class alike; unset, it suits the device
augment: true  # turn, scale and mirror the crops, and change them as other scanners would
single_contrasts: false  # also learn each contrast alone, so that inference can take --channels T1
optimizer_name: muon  # muon, adamw, adam, sgd or adadelta
learning_rate: 0.005  # at its highest
momentum: 0.9  # Adam's first beta
weight_decay: 0.01  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
freeze_norm_at: 0.1  # share of the run after which batch norm keeps its statistics; 1 for never
dice_weight: 1.0  # weight of the Dice loss beside cross-entropy
dropout: 0.0  # before the output layer
identity_start: true  # start each layer near the identity, not at random
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.training.run_folder.training_settings, bundle_root: "@bundle_root"}
architecture: {_target_: neurobundles.networks.dilated.DilatedTriplanar, _mode_: callable, variant: "@variant", identity_start: "@identity_start", dropout: "@dropout"}
phantom: {_target_: neurobundles.data.phantoms.tissue_phantom, _mode_: callable}
split: {_target_: neurobundles.training.split.Split, settings: "@settings", phantom: "@phantom"}
job:
  _target_: neurobundles.training.job.Job
  settings: "@settings"
  bundle_root: "@bundle_root"
  architecture: "@architecture"
  train_cases: "@train#dataset#data"
  val_cases: "@validate#dataset#data"
  split: "@split"
  background_if_needed: true
network_def: $@job.network()
network: $@network_def.to(@device)
trainee: {_target_: neurobundles.training.stepping.Trainee, network: "@network", device: "@device", precision: "@precision"}
parallel_trainee: "@trainee"
step_size:
  _target_: neurobundles.training.sizes.step_size
  network: "@network"
  device: "@device"
  crop_size: "@crop_size"
  batch_size: "@batch_size"
  on_cpu: {crop: 20, batch: 2}
  on_gpu: {crop: 32, batch: 4}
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
      - {_target_: neurobundles.transforms.preparing.ToModelGridd, model: "@job", with_label: true}
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.train, transform: "@train#preprocessing"}
  sampler:
    _target_: neurobundles.transforms.crops.CropSampler
    dataset: "@train#dataset"
    network: "@network"
    device: "@device"
    seed: "@seed"
    batch_size: $@step_size.batch
    tile: $@step_size.crop
    augment: "@augment"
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
    epoch_length: $@train#sampler.steps_for(@voxels_per_class) or @steps_per_epoch
    train_data_loader: "@train#sampler"
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@parallel_trainee"
    inferer: "@train#inferer"
    optimizer: "@optimizer"
    loss_function: {_target_: neurobundles.training.stepping.SegmentationLoss, dice_weight: "@dice_weight"}
    train_handlers: "@train#handlers"
    amp: $@trainee.scales_gradients
    decollate: false
    optim_set_to_none: true

validate:
  preprocessing: "@train#preprocessing"
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.val, transform: "@validate#preprocessing"}
  inferer: {_target_: neurobundles.inference.dilated.DilatedInferer, precision: "@precision"}
  postprocessing: null
  key_metric:
    score: {_target_: neurobundles.training.validation.Score, measure: {_target_: neurobundles.training.validation.mean_dice, _mode_: callable}}
  handlers: []
  evaluator:
    _target_: SupervisedEvaluator
    device: "@device"
    val_data_loader: {_target_: neurobundles.training.datasets.WholeVolumes, dataset: "@validate#dataset"}
    prepare_batch: {_target_: neurobundles.training.stepping.unpack, _mode_: callable}
    network: "@network"
    inferer: "@validate#inferer"
    postprocessing: "@validate#postprocessing"
    key_val_metric: "@validate#key_metric"
    val_handlers: "@validate#handlers"
    decollate: false

score_single_contrasts:
  _target_: neurobundles.training.calibration.ScoreSingleContrasts
  inferer: "@validate#inferer"
  val_cases: "@validate#dataset"
  train_cases: "@train#dataset"
  device: "@device"
  precision: "@precision"

run:
  - "@settings"
  - $@job.train(@train#trainer, [@score_single_contrasts])

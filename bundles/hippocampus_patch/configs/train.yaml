# Train a hippocampus patch CNN. Change any setting above `bundle_root` with --key value.
dataset_dir: null  # labelled cases: a folder or a case list; unset, a demo model is trained on phantoms
ckpt_dir: null  # gets model.pt; unset, the bundle's models/
variant: triplanar  # stacked, triplanar or 3d
max_minutes: null  # a time budget; the schedule is fitted to it
labels: null  # class names and values, as "{left: 48, right: 47}"; unset, they are read from the data
channels: T1  # the contrasts to use
fold: null  # 0 to 4 for cross-validation, or all to train on every case
val_cases: null  # case ids to validate on
test_cases: null  # case ids to keep out of training and validation
val_fraction: 0.2  # share of the subjects to validate on, unless they are named
test_fraction: 0.2  # share of the subjects to keep out, unless they are named
init_from: null  # a model to fine-tune
force: false  # accept cases whose contrasts look swapped, misaligned or repeated
seed: 0  # for the split, the first weights and the samples
device: auto  # cpu, cuda or cuda:1; auto takes a GPU if there is one
precision: auto  # auto, fp32, bf16 or fp16
patch_size: null  # side of a patch in voxels; unset, 24, or 20 for 3d
slices: 7  # of the stacked variant
scales: [1]  # of the triplanar variant: [1, 2] adds patches twice as wide at half the resolution
coordinates: false  # give the hidden layer each voxel's place and its spatial prior
max_epochs: 100  # training ends here, or earlier with max_minutes or patience
steps_per_epoch: 480  # one pass: 24,000 patches
val_interval: 1  # passes between validations
val_batches: 160  # batches of validation patches, drawn once
patience: false  # stop once the second half of the run has not lowered the validation error by 1%
reuse_patches: false  # draw one pass of patches and repeat it
batch_size: 50  # patches per step
optimizer_name: adadelta  # adadelta, or sgd with a learning_rate near 0.01
learning_rate: 1.0  # at its highest
momentum: 0.0  # SGD's momentum, or Adam's first beta
weight_decay: 0.0  # decoupled for muon and adamw, an L2 term for the others
schedule: linear  # linear (with a short warm-up), quarters (a tenth at each) or constant
phantom_size: 64  # side of the demo's phantoms in voxels

bundle_root: {_target_: neurobundles.settings.bundle_root}
settings: {_target_: neurobundles.training.run_folder.training_settings, bundle_root: "@bundle_root"}
architecture:
  _target_: neurobundles.networks.patch_cnn.PatchCNN
  _mode_: callable
  variant: "@variant"
  patch_size: "@patch_size"
  slices: "@slices"
  scales: "@scales"
  coordinates: "@coordinates"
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
network_def: $@job.network()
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
      - {_target_: neurobundles.transforms.preparing.ToModelGridd, model: "@job", with_label: true}
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.train, transform: "@train#preprocessing"}
  sampler:
    _target_: neurobundles.transforms.edge_sampler.EdgeSampler
    dataset: "@train#dataset"
    network: "@network"
    device: "@device"
    seed: "@seed"
    batch_size: "@batch_size"
    period: $@steps_per_epoch if @reuse_patches else None
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: neurobundles.transforms.edge_sampler.LearnRegion, sampler: "@train#sampler"}
    - {_target_: neurobundles.training.schedule.Schedule, job: "@job", trainee: "@trainee", shape: "@schedule"}
    - {_target_: neurobundles.training.validation.KeepBest, job: "@job", network: "@network", validator: "@validate#evaluator", interval: "@val_interval"}
    - {_target_: neurobundles.training.schedule.PatienceDoubling, job: "@job", enabled: "@patience"}
    - {_target_: neurobundles.training.history.History, job: "@job", score_name: val_patch_accuracy}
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
    loss_function: {_target_: neurobundles.training.stepping.SegmentationLoss}
    train_handlers: "@train#handlers"
    amp: $@trainee.scales_gradients
    decollate: false
    optim_set_to_none: true

validate:
  preprocessing: "@train#preprocessing"
  dataset: {_target_: neurobundles.training.datasets.PreparedCases, data: $@split.val, transform: "@validate#preprocessing"}
  sampler:
    _target_: neurobundles.transforms.edge_sampler.EdgeSampler
    dataset: "@validate#dataset"
    network: "@network"
    device: "@device"
    seed: 0
    batch_size: "@batch_size"
  inferer: {_target_: SimpleInferer}
  postprocessing: null
  key_metric:
    score: {_target_: neurobundles.training.validation.Score, measure: {_target_: neurobundles.training.validation.accuracy, _mode_: callable}}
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

fit_prior:
  _target_: neurobundles.training.calibration.FitPriorStrength
  val_cases: "@validate#dataset"
  train_cases: "@train#dataset"
  device: "@device"
  precision: "@precision"

run:
  - "@settings"
  - $@job.train(@train#trainer, [@fit_prior])

# An overlay for train.yaml under torchrun: one process per device, each drawing its own batches.
device: auto  # each process's own GPU, also where MONAI Label has named one
parallel_trainee: {_target_: neurobundles.training.ranks.distribute, module: "@trainee", device: "@device"}

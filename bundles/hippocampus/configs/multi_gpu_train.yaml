# An overlay for train.yaml under torchrun: one process per device, each drawing its own batches.
parallel_trainee: {_target_: neurobundles.training.ranks.distribute, module: "@trainee", device: "@device"}

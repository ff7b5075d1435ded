# An overlay for train.yaml under torchrun: one process per device, each drawing its own batches.
device: auto  # each process's own GPU, also where MONAI Label has named one
parallel_network: {_target_: neurobundles.runtime.distribute, module: "@autocast_network", device: "@device", has_idle_parameters: true}

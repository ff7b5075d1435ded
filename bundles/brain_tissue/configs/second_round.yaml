# An overlay for from_scratch.yaml that trains its result further, with --init_from.
fine_tune: true
crop_size: 40
batch_size: 3
max_epochs: 16
learning_rate: 0.003
train#sampler#seed: 1
+train#preprocessing#transforms: [{_target_: neurobundles.methods.brain_tissue.sulci.OpenSulcid}]
loss#class_weights: [1, 1.6, 1, 1, 1, 1, 1, 1]  # or thin films of fluid mostly lose to the cortex on both sides

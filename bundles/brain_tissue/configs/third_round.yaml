# An overlay for second_round.yaml that trains its result further, with --init_from. It gives the ready weights.
max_epochs: 28
train#sampler#seed: 2

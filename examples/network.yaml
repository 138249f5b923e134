_target_: network.Network
hidden: 512
epochs: 30
patience: 3
steps: 100

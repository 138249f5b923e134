"""What every scorer stands on: the contract, the training view, building from a config, and caching."""

"""The ledger in MLflow: recording its entries, its copy in the store, and verifying it."""

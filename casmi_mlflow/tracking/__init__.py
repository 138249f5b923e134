"""All that touches MLflow: the plugin, logging, loading runs and the ledger."""

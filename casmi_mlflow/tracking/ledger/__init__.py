"""The ledger: its chain of entries, its titles, its copy in the store, and verifying it."""

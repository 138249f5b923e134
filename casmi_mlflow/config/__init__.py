"""All that touches Hydra: compose, then validate."""

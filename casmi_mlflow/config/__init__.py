"""All that touches Hydra: compose, then validate."""

from casmi_mlflow.config.composition import CONF, Request, as_yaml, configure
from casmi_mlflow.config.schema import Config

__all__ = ["CONF", "Config", "Request", "as_yaml", "configure"]

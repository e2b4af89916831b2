"""Settings, recipes and their checks. Imports no JAX, so help and refusals are instant."""

from distjax.config.build import configure
from distjax.config.errors import ConfigError, DistjaxError, RunError
from distjax.config.recipes import RECIPES
from distjax.config.settings import Config
from distjax.config.spec import Spec

__all__ = ["RECIPES", "Config", "ConfigError", "DistjaxError", "RunError", "Spec", "configure"]

"""Settings, recipes and their checks. Imports no JAX, so help and refusals are instant."""

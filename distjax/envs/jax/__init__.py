"""Environments that are pure JAX functions, and so can be stepped inside a compiled loop."""

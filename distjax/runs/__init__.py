"""The run folder: its record, logs, checkpoints and lock. Only `storage` needs JAX."""

"""Pure mathematics on arrays: no I/O, no environment and no state."""

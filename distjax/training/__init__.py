"""The loop, evaluation, the run folder, devices, sweeps and timing."""

"""Many runs from one file, here or on Slurm. Nothing in the parent process opens a device."""

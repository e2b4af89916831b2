"""Many runs from one TOML file, on this machine or on Slurm."""

# A sweep sets this for each process that it starts: the file to which a failure's cause is written.
ERROR_FILE_VARIABLE = "DISTJAX_ERROR_FILE"

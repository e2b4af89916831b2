"""Drivers advance a run with environments on the host or on the device, or from a data set."""

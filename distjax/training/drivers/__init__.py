"""Drivers advance a run by one step: with environments on the host, or from a data set."""

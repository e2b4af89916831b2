"""What this process has to compute with."""

import os


def usable_cores() -> int:
    """Those that it may run on. Libraries would count all of a cluster node's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1

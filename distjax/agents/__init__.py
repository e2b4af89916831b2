"""Heads, acting, targets and the learner step. No I/O, and no knowledge of any environment."""

import pytest

from distjax.ops.kernels import distinct, windows


@pytest.fixture(autouse=True)
def as_on_two_cores(monkeypatch):
    """With many cores the kernels would not be used, and so not tested."""
    monkeypatch.setattr(windows, "usable_cores", lambda: 2)
    monkeypatch.setattr(distinct, "MOST_DISTINCT", 0.75)

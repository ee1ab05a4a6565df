import dataclasses
import gc
import os

import pytest

# The tests run in several processes, whose spinning threads would starve each other. Tests of threads set their own.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Full collections walk every object of PyTorch's and SciPy's, and free little.
gc.set_threshold(*gc.get_threshold()[:2], 1000)


@pytest.fixture
def brief_training(monkeypatch):
    """For tests of what goes into a model and what comes out, which do not need it to be good."""
    from likelynet.tabular.fitting.plan import TrainingPlan

    usual = TrainingPlan.of

    def brief(_, rows):
        return dataclasses.replace(usual("fast", rows), steps=40, checks=2)

    monkeypatch.setattr(TrainingPlan, "of", staticmethod(brief))

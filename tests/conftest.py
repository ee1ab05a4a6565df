import gc
import os

# The tests run in several processes, whose spinning threads would starve each other. Tests of threads set their own.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Full collections walk every object of PyTorch's and SciPy's, and free little.
gc.set_threshold(*gc.get_threshold()[:2], 1000)

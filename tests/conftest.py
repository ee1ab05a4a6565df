import os

# The tests run in several processes, whose spinning threads would starve each other. Tests of threads set their own.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

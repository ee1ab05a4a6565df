"""`python -m likelynet`, which is also how `torchrun -m` starts it."""

from likelynet.cli import main

main()

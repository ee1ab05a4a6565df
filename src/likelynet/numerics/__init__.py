"""The vocabulary of formulas: functions that run on tensors and can be traced into kernels."""

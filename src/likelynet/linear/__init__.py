"""`GLM`: formulas, Newton's method and standard errors."""

"""Models with no hidden layer: formulas, an exact solver, and standard errors."""

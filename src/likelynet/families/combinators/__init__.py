"""Families built from other families. Their formulas call the base's, so each is still one fused kernel."""

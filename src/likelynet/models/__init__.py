"""What the network estimators and `GLM` share: reading a table, predictions, and the model file."""

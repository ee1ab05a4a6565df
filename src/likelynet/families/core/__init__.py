"""What every family is made of: outputs with activations, a support, and the base classes."""

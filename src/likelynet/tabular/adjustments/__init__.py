"""What a model does beyond its main network: for unknown cells, rows out of range, and a mean that balances."""

"""Train an ensemble, and choose its family."""

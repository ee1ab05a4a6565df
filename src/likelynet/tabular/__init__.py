"""The network estimators: encoding, the network, training and choosing a family."""

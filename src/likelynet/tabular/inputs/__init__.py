"""From the features of a dataset to the numbers that a network takes."""

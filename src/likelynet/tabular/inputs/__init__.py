"""From arrays and data frames to the numbers that a network takes."""

"""How numbers, dates, times, labels and missing cells are spelt."""

"""Time rivals in turns, so that a change in the machine's speed meets them all."""

import statistics
import time


def race(contestants, seconds=0.15, rounds=7):
    """The median seconds per call of each function in a dict."""
    repeats = {}
    for name, function in contestants.items():
        function()
        started = time.perf_counter()
        function()
        repeats[name] = max(1, int(seconds / rounds / (time.perf_counter() - started)))
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            started = time.perf_counter()
            for _ in range(repeats[name]):
                function()
            times[name].append((time.perf_counter() - started) / repeats[name])
    return {name: statistics.median(values) for name, values in times.items()}

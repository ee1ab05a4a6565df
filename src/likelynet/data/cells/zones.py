"""Time zones. A model sees the time on one clock, that of its training rows."""

from datetime import datetime

import numpy as np
import polars as pl

# One for each common rule of summer time, and for each offset that is not a whole hour.
_ZONES = [
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Anchorage",
    "America/Halifax",
    "America/St_Johns",
    "America/Mexico_City",
    "America/Sao_Paulo",
    "America/Santiago",
    "Europe/London",
    "Europe/Paris",
    "Europe/Athens",
    "Europe/Moscow",
    "Africa/Cairo",
    "Asia/Jerusalem",
    "Asia/Tehran",
    "Asia/Kabul",
    "Asia/Kolkata",
    "Asia/Kathmandu",
    "Asia/Yangon",
    "Australia/Darwin",
    "Australia/Adelaide",
    "Australia/Sydney",
    "Pacific/Auckland",
]
_ROWS_OF_EVIDENCE = 2000
_MICROSECONDS_A_DAY = 86_400e6


def with_zone(clock: pl.Series, offset: pl.Series) -> pl.Series:
    """Times that were written with offsets from UTC, in a zone that has those offsets, or else in UTC."""
    instants = (clock - offset).dt.replace_time_zone("UTC")
    known = instants.is_not_null()
    zone = _zone_showing(instants.filter(known), clock.filter(known))
    plain = clock.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return instants.dt.convert_time_zone(zone).fill_null(plain)


def _zone_showing(instants: pl.Series, clock: pl.Series) -> str:
    hours = ((clock - instants.dt.replace_time_zone(None)).dt.total_minutes() / 60).unique()
    if len(hours) == 1 and hours[0] in range(-12, 15):
        return f"Etc/GMT{-int(hours[0]):+}" if hours[0] else "UTC"  # these names have the opposite sign
    instants, clock = (own.gather_every(len(own) // _ROWS_OF_EVIDENCE + 1) for own in (instants, clock))
    return next((zone for zone in _ZONES if (on_clock(instants, zone) == clock).all()), "UTC")


def on_clock(moments: pl.Series, zone: str) -> pl.Series:
    return moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)


def in_days(clock: pl.Series) -> np.ndarray:
    """Days since 1970, with NaN for a missing cell."""
    return clock.to_physical().to_numpy() / _MICROSECONDS_A_DAY


def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """When a zone changes its offset from 1900 to 2100, and the offsets around those changes, in days."""

    def offsets(instants: pl.Series) -> np.ndarray:
        return (on_clock(instants, zone) - on_clock(instants, "UTC")).to_physical().to_numpy()

    grid = pl.datetime_range(datetime(1900, 1, 1), datetime(2100, 1, 1), "1d", time_zone="UTC", eager=True)
    days = grid.to_physical().to_numpy()[np.append(True, np.diff(offsets(grid)) != 0)]
    minutes = (days[:, None] + 60_000_000 * np.arange(-1440, 1)).ravel()
    around = offsets(pl.Series(minutes).cast(pl.Datetime("us", "UTC")))
    changes = np.flatnonzero(np.diff(around)) + 1
    return minutes[changes] / _MICROSECONDS_A_DAY, around[np.append(0, changes)] / _MICROSECONDS_A_DAY

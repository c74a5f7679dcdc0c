"""The volume of water that a bin analysed. docs/sources.md gives the rules in words."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from planktonray.sources.ids import BinId
from planktonray.sources.ifcb.adc import Adc
from planktonray.sources.ifcb.header import Header

SECONDS_PER_ML = 240
_TWO_TRIGGERS = 0.15  # seconds of inhibit time
_CLOCK_TOLERANCE = 0.05  # sound headers can be 4% off


@dataclass(frozen=True)
class Volume:
    ml_analyzed: float | None
    ml_method: str | None
    ml_header: float | None = None  # this and the next are without the fast factor
    ml_adc: float | None = None
    ml_dashboard: float | None = None
    fast_factor: float = 1.0
    inhibit_fraction: float | None = None


@dataclass(frozen=True)
class _Clocks:
    run: float
    inhibit: float

    @property
    def ml(self) -> float:
        return (self.run - self.inhibit) / SECONDS_PER_ML


def analysed_volume(bin_id: BinId, header: Header, adc: Adc) -> Volume:
    limit = _largest_ml(header)
    if bin_id.old_style:
        ml = _old_style_ml(bin_id, adc)
        plausible = ml is not None and 0 < ml <= limit
        return Volume(ml if plausible else None, "adc" if plausible else None, ml_adc=ml, ml_dashboard=ml)

    stated, logged = _header_clocks(header), _adc_clocks(adc)
    factor = (header.number("runfastfactor") or 1.0) if header.flag("runsamplefast") else 1.0
    ml_header, ml_adc = stated.ml if stated else None, logged.ml if logged else None
    uses_header = len(adc.numbers) == 1 or (len(adc.numbers) > 1 and "run" not in adc.columns)
    estimates = (ml_header, ml_adc, ml_header if uses_header else ml_adc, factor)
    for method, clocks in _candidates(stated, logged, adc):
        if clocks and clocks.run > 0 and 0 < clocks.ml * factor <= limit:
            return Volume(clocks.ml * factor, method, *estimates, clocks.inhibit / clocks.run)
    return Volume(None, None, *estimates)


def stopped_early(header: Header, adc: Adc) -> tuple[float, float] | None:
    """The header's run time and the `.adc` file's, if the header has seen triggers that the file lacks.

    A quiet end of the run adds run time alone. Only triggers add inhibit time.
    """
    stated = _header_clocks(header)
    if not stated or not 0 < stated.ml <= _largest_ml(header):
        return None
    if not len(adc.numbers):
        logged: _Clocks | None = _Clocks(0, 0)
    elif len(adc.numbers) == 1 and "run" in adc.columns and adc.columns["inhibit"].any():
        logged = _Clocks(float(adc.columns["run"][0]), float(adc.columns["inhibit"][0]))
    else:
        logged = _adc_clocks(adc)
    if not logged:
        return None
    lacks_triggers = stated.inhibit - logged.inhibit > max(_TWO_TRIGGERS, _CLOCK_TOLERANCE * stated.inhibit)
    return (stated.run, logged.run) if lacks_triggers and logged.run < (1 - _CLOCK_TOLERANCE) * stated.run else None


def _largest_ml(header: Header) -> float:
    return 1.05 * max(header.number("syringesize") or 5, header.number("syringesamplevolume") or 0)


def _header_clocks(header: Header) -> _Clocks | None:
    run, inhibit = header.number("runtime"), header.number("inhibittime")
    return _Clocks(run, inhibit) if run is not None and inhibit is not None else None


def _candidates(stated: _Clocks | None, logged: _Clocks | None, adc: Adc) -> list[tuple[str, _Clocks | None]]:
    """Estimates in order of trust. The first plausible one is used."""
    plain = [("adc", logged), ("header", stated)]
    if not stated or not logged:
        return plain
    combined = _Clocks(_reconcile(stated.run, logged.run), _reconcile(stated.inhibit, logged.inhibit))
    if combined == stated:
        return plain[::-1]
    # The ADC clock stops at the last trigger. Were the header right, all triggers would fall
    # this early with the chance below; while that is likely, the ADC contradicts nothing.
    triggers = len(np.unique(adc.columns["trigger"]))
    if 0 < logged.run < stated.run and (logged.run / stated.run) ** triggers > 0.05:
        return [("header (sparse adc)", stated), ("combined", combined), *plain]
    return [("combined", combined), *plain]


def _reconcile(stated: float, logged: float) -> float:
    return stated if 0.98 * logged <= stated <= 1.02 * logged else logged


def _adc_clocks(adc: Adc) -> _Clocks | None:
    if len(adc.numbers) < 2 or "run" not in adc.columns or not adc.columns["inhibit"].any():
        return None
    time, run, inhibit = (adc.columns[name] for name in ("time", "run", "inhibit"))
    steps = np.diff(inhibit)
    good = np.concatenate([[True], (inhibit[1:] > 0) & (steps > -0.1) & (steps < 5)])
    values, counts = np.unique(np.diff(inhibit[good]).round(4), return_counts=True)
    usual_step = values[counts.argmax()] if len(values) else 0.0
    run_offset = inhibit_offset = 0.0
    if run[1] - time[1] > 10:  # the clocks did not start at zero
        run_offset, inhibit_offset = run[1] - time[1], inhibit[1] + 2 * usual_step
    from_adc_time = time[-1] + np.median((run - time)[:50])
    end = from_adc_time if abs(from_adc_time - run[-1]) > 0.2 else run[-1]
    return _Clocks(float(end - run_offset), float(inhibit[good][-1] + usual_step * (~good).sum() - inhibit_offset))


def _old_style_ml(bin_id: BinId, adc: Adc) -> float | None:
    if not len(adc.numbers):
        return None
    first = np.sort(np.unique(adc.columns["trigger"], return_index=True)[1])
    opened, grabbed = (adc.columns[name][first] for name in ("opened", "grabbed"))
    opened, grabbed = (np.where(clock < 0, clock + 86400, clock) for clock in (opened, grabbed))
    faster = bin_id.instrument == "IFCB5" and bin_id.time >= datetime(2015, 6, 1)
    processing = 0.050 if faster else 0.073
    busy = processing + np.maximum(opened[1:] - grabbed[:-1], processing).sum()
    return float(grabbed[-1] - busy) / SECONDS_PER_ML

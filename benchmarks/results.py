"""The result rows that cases yield, and the functions that build them from measurements."""

from dataclasses import dataclass, replace

from measurement import MB, Measurement


@dataclass(frozen=True)
class Row:
    """One formatted result. `job` must be understandable without the neighbouring rows.

    `value` and `memory` are molclustdb's. `peer` names what it is compared with, which may be another molclustdb job.
    `is_met` is None if there is no `target`.
    """

    job: str
    value: str = ""
    memory: str = ""
    peer: str = ""
    peer_value: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None

    def add_target(self, target: str, is_met: bool) -> "Row":
        """Return a copy with one more `target`. The row is met only if all of its targets are."""
        targets = f"{self.target}; {target}" if self.target else target
        return replace(self, target=targets, is_met=bool(is_met) and self.is_met is not False)

    def add_memory_target(self, measurement: Measurement, max_megabytes: int) -> "Row":
        return self.add_target(f"≤ {max_megabytes:,} MB", measurement.peak_bytes <= max_megabytes * MB)


def format_duration(seconds: float) -> str:
    value, unit = (seconds * 1000, "ms") if seconds < 0.1 else (seconds, "s")
    return f"{value:,.{0 if value >= 20 else 1 if value >= 2 else 2}f} {unit}"


def format_megabytes(byte_count: int) -> str:
    """Format `byte_count`, or return "" for 0, which means that it was not measured."""
    return f"{byte_count / MB:,.0f} MB" if byte_count else ""


def make_time_row(job: str, measurement: Measurement) -> Row:
    return Row(job, format_duration(measurement.seconds), format_megabytes(measurement.peak_bytes))


def make_speedup_row(
    job: str, measurement: Measurement, peer: str, peer_measurement: Measurement, min_speedup: float
) -> Row:
    """Return a row with the peer's time divided by molclustdb's, and the target `min_speedup`."""
    speedup = peer_measurement.seconds / measurement.seconds
    row = _make_comparison_row(job, measurement, peer, peer_measurement, f"{speedup:.1f}× as fast")
    return row.add_target(f"≥ {min_speedup:g}×", speedup >= min_speedup)


def make_time_ratio_row(
    job: str, measurement: Measurement, peer: str, peer_measurement: Measurement, max_ratio: float | None = None
) -> Row:
    """Return a row with molclustdb's time divided by the peer's, and the target `max_ratio` unless that is None."""
    ratio = measurement.seconds / peer_measurement.seconds
    row = _make_comparison_row(job, measurement, peer, peer_measurement, f"{ratio:.2f}× the time")
    return row if max_ratio is None else row.add_target(f"≤ {max_ratio:g}×", ratio <= max_ratio)


def make_fraction_row(
    job: str, fraction: float, min_fraction: float, peer: str = "", peer_fraction: float | None = None
) -> Row:
    """Return a row that shows `fraction` as a percentage, with the target `min_fraction`."""
    row = Row(job, f"{fraction:.1%}", peer=peer, peer_value="" if peer_fraction is None else f"{peer_fraction:.1%}")
    return row.add_target(f"≥ {min_fraction:.0%}", fraction >= min_fraction)


def _make_comparison_row(
    job: str, measurement: Measurement, peer: str, peer_measurement: Measurement, ratio: str
) -> Row:
    peer_figures = format_duration(peer_measurement.seconds), format_megabytes(peer_measurement.peak_bytes)
    peer_value = ", ".join(filter(None, peer_figures))
    return replace(make_time_row(job, measurement), peer=peer, peer_value=peer_value, ratio=ratio)

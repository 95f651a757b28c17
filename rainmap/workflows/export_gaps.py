"""Unknown rain in an export: what the user allows, what was filled, and the refusal of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.time import format_instant
from rainmap.core.units import format_duration, parse_duration_s
from rainmap.io.exports.clock import Clock
from rainmap.io.exports.job import Format, Job
from rainmap.io.fields import Field
from rainmap.series.gaps import Filling, GapFiller
from rainmap.workflows.areal import SecondSource


@dataclass(frozen=True, kw_only=True)
class GapPolicy:
    """What the user allows for unknown rain."""

    filling: Filling
    second_source: SecondSource | None
    keep: bool


def gap_policy(
    form: Format, field: Field, fill: str | Sequence[str], max_gap: str, other: Field | None, keep: bool
) -> GapPolicy:
    methods = set(",".join([fill] if isinstance(fill, str) else fill).lower().replace(",", " ").split())
    if wrong := methods - {"interpolate", "zero"}:
        raise UsageError(
            f"--fill {min(wrong)!r} is not interpolate or zero. For another grid, use --fill-from."
        )
    if keep and form.gaps == "never":
        raise UsageError(
            f"{form.title} has no safe way to hold a gap, so --keep-gaps cannot apply. Use --fill."
        )
    max_gap_steps = int(parse_duration_s(max_gap, option="--max-gap") / field.step_s + 1e-9)
    if "interpolate" in methods and not max_gap_steps:
        step = format_duration(field.step_s)
        raise UsageError(f"--max-gap {max_gap} is less than one of the grid's steps. Give {step} or more.")
    return GapPolicy(
        filling=Filling(max_gap_steps=max_gap_steps * ("interpolate" in methods), zero="zero" in methods),
        second_source=None if other is None else SecondSource(other, field),
        keep=keep or form.gaps == "kept",
    )


def fill_attributes(filler: GapFiller, gaps: GapPolicy, clock: Clock) -> dict[str, Any]:
    found, longest = filler.gaps, format_duration(gaps.filling.max_gap_steps * clock.step_s)
    if not found.filled:
        return {}
    labels = {"interpolation": f"interpolation over gaps of up to {longest}"}
    return {
        "fill_method": ", then ".join(labels.get(method, method) for method in sorted(found.filled)),
        "fill_share": sum(found.filled.values()) / found.n_values,
        "fill_added_mm": sum(found.added_mm.values()),
    }


def gap_error(filler: GapFiller, field: Field, job: Job, gaps: GapPolicy, member: int | None) -> RainmapError:
    assert filler.gaps.first_missing_step is not None
    from_s, to_s = field.edges_s[filler.gaps.first_missing_step :][:2]
    options = [
        "a longer --max-gap (a gap needs a reading at both ends)"
        if gaps.filling.max_gap_steps
        else "--fill interpolate (short gaps)",
        "--fill-from GRID (a second source)",
        "--fill zero (if you know that it was dry)",
    ]
    return RainmapError(
        f"{field.place}{f', member {member},' if member else ''} has unknown rain in "
        f"{int(filler.ever_missing.sum()):,} of the {filler.ever_missing.size:,} cells needed, at "
        f"{filler.gaps.n_missing_steps:,} of {job.clock.n_steps:,} steps. The first runs from "
        f"{format_instant(from_s)} to {format_instant(to_s)}. Unknown is not dry, so nothing was written. "
        f"Choose another period with --start and --end, or use {', '.join(options[:-1])} or {options[-1]}."
        + (" --keep-gaps leaves them empty." if job.format.gaps != "never" else "")
    )

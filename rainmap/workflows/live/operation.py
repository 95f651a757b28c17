"""One live recipe at work: notice what arrived, estimate its hours, publish the latest, and fill the archive."""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from rainmap.core import progress
from rainmap.core.errors import RainmapError
from rainmap.core.files import refuse_overwriting, written_whole
from rainmap.core.stations import FileReport
from rainmap.core.time import format_instant, to_datetime
from rainmap.core.units import DAY_S, HOUR_S
from rainmap.io.grids import read_grid
from rainmap.io.netcdf import edges_of
from rainmap.io.series import write_series
from rainmap.reports.status import Status, status_page
from rainmap.workflows.evidence import log_reports
from rainmap.workflows.live.arrivals import GaugeWatch, RecordingWatch
from rainmap.workflows.live.estimating import DailySeries, Network, has_arrived, holds_data
from rainmap.workflows.live.health import present_s, station_health
from rainmap.workflows.live.ledger import Ledger
from rainmap.workflows.live.mapping import Mapper
from rainmap.workflows.recipe import Recipe, Step, named_in_errors
from rainmap.workflows.steps import (
    digest,
    fingerprint,
    outputs_of,
    perform,
    settings_of,
    step_name,
    version_of,
)

logger = logging.getLogger(__name__)

_LEDGER = "ledger.sqlite"
_HOURS_AT_ONCE = 6  # While watching, so that a backlog never keeps the present waiting for long.
_ARCHIVING_S = 0.3
_FAULTS_KEPT = 200


@contextmanager
def operating(recipe: Recipe, *, watching: bool) -> Iterator["Live"]:
    """The caller must be alone in the recipe's `out`."""
    with named_in_errors(f"{recipe.path}, [estimate]"):
        network = Network(recipe.step("estimate"))
    with named_in_errors(f"{recipe.path}, [grid]"):
        mapper = Mapper(recipe.step("grid"), network.blank(0))
    if "fit" in (options := recipe.step("grid").options) and (out := recipe.step("grid").out).exists():
        with named_in_errors(f"{recipe.path}, [grid], fit"):
            refuse_overwriting(out, [options["fit"]])
    archive = recipe.out / "archive"
    try:
        with closing(_ledger_for(archive, network.settings)) as ledger:
            yield Live(recipe, network, mapper, archive, ledger, watching=watching)
    except sqlite3.Error as error:
        raise RainmapError(
            f"Cannot use {archive / _LEDGER}: {error}. Check the free space; if the file is damaged, remove it."
        ) from error


def _ledger_for(archive: Path, settings: str) -> Ledger:
    """An archive made with other settings is put aside, since its recordings may be gone."""
    if archive.exists():
        is_ours = (archive / _LEDGER).exists()
        if is_ours:
            ledger = Ledger(archive / _LEDGER)
            if ledger.note("series") == settings:
                return ledger
            ledger.close()
        if any(not path.name.startswith(_LEDGER) for path in archive.iterdir()):
            if not is_ours and {path.name for path in archive.iterdir()} - {"series", "grid"}:
                raise RainmapError(
                    f"{archive} is not the archive of a live run. Give the recipe another `out`."
                )
            aside = archive.with_name(f"archive-until-{to_datetime(time.time()):%Y%m%dT%H%M%S.%fZ}")
            archive.rename(aside)
            logger.info(
                "The stations or their settings changed, so the archive starts anew. The old one is %s.",
                aside,
            )
        for path in archive.glob(f"{_LEDGER}*"):
            path.unlink()
    archive.mkdir(parents=True, exist_ok=True)
    ledger = Ledger(archive / _LEDGER)
    ledger.set_note("series", settings)
    return ledger


@contextmanager
def _without_notes() -> Iterator[None]:
    """What `grid` and `export` say of one period would come again every minute. The status page says it."""
    package = logging.getLogger("rainmap")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


@contextmanager
def _without_bars() -> Iterator[None]:
    token = progress.display.set(progress.hidden)
    try:
        yield
    finally:
        progress.display.reset(token)


def _work_off(title: str, n_hours: int, do_some: Callable[[], int]) -> None:
    if n_hours:
        with progress.progress(title, n_hours) as advance, _without_bars():
            while count := do_some():
                advance(count)


class Live:
    def __init__(
        self,
        recipe: Recipe,
        network: Network,
        mapper: Mapper,
        archive: Path,
        ledger: Ledger,
        *,
        watching: bool,
    ) -> None:
        assert recipe.live is not None
        self._recipe, self._settings, self._archive, self._ledger = recipe, recipe.live, archive, ledger
        self._network, self._mapper, self._watching = network, mapper, watching
        self._days = DailySeries(archive / "series", network)
        self._later = [step for step in recipe.steps if step.name in ("export", "plot")]
        self.page = recipe.out / "status.html"
        self._faults: dict[Path, tuple[FileReport, str]] = {}  # With the version that had the fault.
        self._problems: dict[Path, str] = {}  # By the output that they concern.
        self._failed: set[Path] = set()
        self._is_published, self._shown_s, self._made = False, 0.0, set[Path]()
        self._watches: list[RecordingWatch | GaugeWatch] = []
        for number, station in enumerate(network.stations):
            if station.audio:
                heard = partial(self._heard, number)
                self._watches.append(
                    RecordingWatch(number, station, ledger, heard, self._report, patient=watching)
                )
            if station.gauge:
                self._watches.append(GaugeWatch(number, station, ledger, self._gauged, self._report))
        self._take_stock()

    def _heard(self, number: int, start_s: float, end_s: float) -> None:
        self._ledger.ask_to_estimate(self._network.hours_hearing(number, start_s, end_s))

    def _gauged(self, start_s: float, end_s: float) -> None:
        self._ledger.ask_to_estimate(self._network.hours_gauging(start_s, end_s))

    def _report(self, reports: Sequence[FileReport]) -> None:
        if not reports:
            return
        told = {report for report, _ in self._faults.values()}
        log_reports([report for report in reports if report not in told])
        every = self._faults | {report.path: (report, version_of(report.path)) for report in reports}
        self._faults = dict(list(every.items())[-_FAULTS_KEPT:])
        self._is_published = False

    def _map_path(self, hour: int) -> Path:
        return self._archive / "grid" / f"{to_datetime(hour * HOUR_S):%Y-%m-%d/%Y%m%d_%H00Z}.nc"

    def _take_stock(self) -> None:
        """Clear away what a killed run left half written, and ask again for results that have gone."""
        ledger, pattern = self._ledger, f".{'[0-9a-f]' * 12}.part.*"
        for draft in (*self._archive.rglob(pattern), *self._recipe.out.glob(pattern)):
            if draft.is_file():
                draft.unlink()
        for hour in ledger.hours():
            if not self._days.path(hour // 24).exists():
                ledger.ask_to_estimate([hour])
            if not self._map_path(hour).exists():
                ledger.ask_to_map(hour, hour)
        if ledger.note("grid") != self._mapper.settings:
            ledger.ask_to_map(-np.inf, np.inf)
        ledger.set_note("grid", self._mapper.settings)

    def update(self) -> bool:
        """Bring the latest results up to date, and do a little of any backlog. Returns whether any is left."""
        with _without_bars():
            for watch in self._watches:
                watch.look()
            self._estimate(_HOURS_AT_ONCE)
            if not self._is_published:
                self._publish()
            if self._ledger.to_estimate(1):
                return True
            self._map_hours()
            return bool(self._ledger.to_map(1))

    def catch_up(self) -> list[tuple[str, str, Path]]:
        """Do all that there is to do. Returns what became of each output."""
        with progress.progress("Finding files", len(self._watches)) as advance:
            for watch in self._watches:
                watch.look()
                advance(1)
        _work_off("Estimating", len(self._ledger.to_estimate(-1)), partial(self._estimate, 24))
        with _without_bars():
            self._publish()
        _work_off("Mapping", len(self._ledger.to_map(-1)), self._map_hours)
        if not self._ledger.hours(count=1):
            raise RainmapError(
                "No station has a usable recording or gauge log. `rainmap inspect` shows what was found."
            )
        if self._failed:
            raise RainmapError(
                f"{', '.join(map(str, sorted(self._failed)))} could not be made, for the reason above."
            )
        outputs = [(step.name, step.out) for step in self._recipe.steps]
        outputs += [("archive", self._archive), ("status", self.page)]
        return [(name, "made" if out in self._made else "unchanged", out) for name, out in outputs]

    def _estimate(self, most_hours: int) -> int:
        if not (hours := self._ledger.to_estimate(most_hours)):
            return 0
        results = self._network.estimate(hours, self._ledger, self._report)
        for hour, arrays in results.items():
            self._network.keep_cleared(hour, arrays, self._days.hour(hour), self._ledger)
        self._days.store(results)
        for hour, arrays in results.items():
            if not (has_data := holds_data(arrays)):
                self._map_path(hour).unlink(missing_ok=True)
            self._ledger.tick_estimated(hour, has_data=has_data, reach_hours=24 * self._mapper.reach_days)
        self._ledger.commit()
        self._is_published = False
        self._made.add(self._archive)
        self._release_days(hours[-1] // 24)
        return len(hours)

    def _release_days(self, in_use: int) -> None:
        reach = self._mapper.reach_days + self._settings.window_s / DAY_S + 1
        ends = in_use, self._shown_s // DAY_S
        self._days.keep_only(lambda day: any(-1 <= end - day <= reach for end in ends))

    def _map_hours(self) -> int:
        """Renew a few of the archive's maps, if their readings changed. Returns how many hours were settled."""
        if not (due := self._ledger.to_map(24)):
            return 0
        day, began, mapper = due[0][0] // 24, time.monotonic(), self._mapper
        self._release_days(day)
        series = self._days.read(day - mapper.reach_days, day)
        with mapper.screening(series) as record, _without_notes():
            for count, (hour, mapped_from) in enumerate(due):
                if hour // 24 != day or (count and time.monotonic() - began > _ARCHIVING_S):
                    return count
                period_s, path = (hour * HOUR_S, (hour + 1) * HOUR_S), self._map_path(hour)
                found = mapper.digest(mapper.readings(record, *period_s))
                if found != mapped_from or not path.exists():
                    self._ledger.tick_mapped(hour, None)
                    mapper.write(series, *period_s, path)
                    self._made.add(self._archive)
                self._ledger.tick_mapped(hour, found)
        return len(due)

    def _publish(self) -> None:
        """The latest series and grid, what is made from them, and the page."""
        mapper, now_s = self._mapper, time.time()
        # A recorder with a wrong clock must not carry the present into the future.
        newest = self._ledger.hours(until=now_s // HOUR_S, count=1)
        last_day = (newest[0] if newest else int(now_s // HOUR_S)) // 24
        days_back = mapper.reach_days + int(self._settings.window_s // DAY_S) + 1
        series = self._days.read(last_day - days_back, last_day)
        edges_s = edges_of(series)
        arrived = has_arrived(series["flag"].values) & (edges_s[:-1, None] <= now_s)
        any_data = arrived.copy()
        if "gauge_rainfall" in series:
            any_data |= np.isfinite(series["gauge_rainfall"].values) & (edges_s[:-1, None] <= now_s)
        if (end_s := present_s(any_data, edges_s)) is None:
            self._write_page(series, arrived, None, None)
            self._is_published = True
            return
        step_s = self._network.interval_s
        start_s = max(
            (end_s - self._settings.window_s) // step_s * step_s, edges_s[any_data.any(axis=1).argmax()]
        )
        window = series.isel(time=slice(*np.searchsorted(edges_s, [start_s, end_s])))
        with mapper.screening(series) as record:
            readings = mapper.readings(record, start_s, end_s)
            dropped = record.instruments.site[
                readings.fault[readings.core][-(HOUR_S // 2 // step_s or 1) :].any(axis=0)
            ]

        grid, estimate = self._recipe.step("grid"), self._recipe.step("estimate")
        with _without_notes():
            self._renew(
                grid, mapper.digest(readings), partial(mapper.write, series, start_s, end_s, grid.out)
            )
        values = [zlib.crc32(variable.values.tobytes()) for variable in window.data_vars.values()]
        self._renew(estimate, digest(values, start_s), partial(write_series, window, estimate.out))
        for step in self._later:
            self._attempt(step)
        self._write_page(series, arrived, end_s, dropped)
        if end_s != self._shown_s and self._watching:
            logger.info("Mapped up to %s.", format_instant(end_s))
        self._is_published, self._shown_s = True, end_s

    def _renew(self, step: Step, made_from: str, write: Callable[[], None]) -> None:
        """Write the step's output, unless it is still the one that was made from the same things."""
        name = step_name(step, self._recipe)

        def state() -> str:
            return digest(made_from, fingerprint(step.out / file for file in outputs_of(step)))

        if self._ledger.note(name) != state():
            self._ledger.set_note(name, "")
            write()
            self._ledger.set_note(name, state())
            self._made.add(step.out)

    def _attempt(self, step: Step) -> None:
        """One export that fails must not hold up the map, or the others."""
        was_sound = step.out not in self._problems
        self._failed.discard(step.out)
        try:
            with _without_notes() if step.out in self._made or not was_sound else ExitStack():
                self._renew(step, settings_of(step), partial(self._perform, step))
        except RainmapError as error:
            self._failed.add(step.out)
            self._problems[step.out] = f"{step.out} is not current. {error}"
        if was_sound and step.out in self._problems:
            logger.warning("%s", self._problems[step.out])

    def _perform(self, step: Step) -> None:
        self._problems.pop(step.out, None)
        try:
            perform(step)
        except RainmapError:
            # A model that takes no gaps still gets the rain since the last one.
            if step.name != "export" or "start" in step.options:
                raise
            with read_grid(step.source) as field:
                gap_ends_s = edges_of(field)[1:][field["station_count"].values == 0]
            if not gap_ends_s.size:
                raise
            perform(step, start=format_instant(gap_ends_s[-1]))
            self._problems[step.out] = (
                f"{step.out} starts at {format_instant(gap_ends_s[-1])}, because no station reported just before."
            )

    def _write_page(
        self, series: xr.Dataset, arrived: np.ndarray, end_s: float | None, dropped: np.ndarray | None
    ) -> None:
        stations = self._network.stations
        gauged = [
            self._ledger.last_gauged(n, time.time() + 60) if row.gauge else None
            for n, row in enumerate(stations)
        ]
        health = station_health(
            stations, series, arrived, gauged, dropped, end_s, self._settings.silent_after_s
        )
        faults = [fault for fault, version in self._faults.values() if version_of(fault.path) == version]
        with ExitStack() as stack:
            field = None if end_s is None else stack.enter_context(read_grid(self._recipe.step("grid").out))
            status = Status(
                end_s=end_s,
                field=field,
                stations=health,
                places_m=self._mapper.places_m,
                problems=list(self._problems.values()),
                faults=faults[::-1],
                silent_after_s=self._settings.silent_after_s,
            )
            page = status_page(status)
        with written_whole(self.page) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
        self._made.add(self.page)

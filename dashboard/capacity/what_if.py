"""Replays an API's recorded demand under other limits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf
from operator import attrgetter

from django.db.models import Min

from dashboard.analysis.grains import DAY, HOUR, MINUTE, floor_to
from dashboard.analysis.period import Span
from dashboard.analysis.replay import Demand, Replayed, Rule, Size, demand_peaks, replay
from dashboard.analysis.trend import Trend
from dashboard.capacity.hours import SINGLE_CALLS, Hour, by_need, read_hours, within_budget
from dashboard.capacity.limits import Trial, trials_of
from dashboard.capacity.outlook import History, Outlook
from dashboard.capacity.rollup_demand import RollupReader
from dashboard.capacity.single_calls import read_single_calls
from dashboard.capacity.source import Source
from dashboard.storage.models import Client, StoredCall

MOST_CALLS = 40_000  # replayed one by one
MOST_MINUTE_ROWS = 20_000
MOST_REFUSALS = 15_000  # read one by one, in hours that are replayed by the minute
MOST_SLICES = 12  # of a minute
MOST_QUOTAS = 40
UNCOUNTED = Rule(shape="sliding")  # holds the place of a quota that no demand takes from


@dataclass(frozen=True, slots=True)
class Scenario:
    plan: str | None = None  # None: the limits as they are
    quota: Outlook | None = None  # the one that gets `size`
    size: float | None = None

    def size_of(self, trial: Trial) -> Size:
        size = trial.size_on(self.plan)
        if self.size and trial.outlook is self.quota:
            return size._replace(amount=self.size)
        return size


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What one quota would have done."""

    outlook: Outlook
    size: float | None
    soft: bool
    needed: float | None  # the smallest size with no refusals
    at_least: bool  # `needed` is a lower bound
    rough: bool  # `needed` is an estimate from rollups
    estimated: bool  # and so are the refusals
    refused_by_day: Mapping[int, float]
    over: int  # calls accepted past a soft limit
    coarse_hours: int  # in which it may have refused calls that cannot be counted

    @cached_property
    def refused(self) -> int:
        return round(sum(self.refused_by_day.values()))

    @property
    def partial(self) -> bool:
        return self.coarse_hours > 0

    @property
    def days_left(self) -> tuple[float, float, float] | None:
        return self.trend.days_until(self.size) if self.trend and self.size else None

    @property
    def trend(self) -> Trend | None:
        """None where the peaks stop at today's limit, and so say nothing of a larger one."""
        outlook = self.outlook
        capped = outlook.days_out and outlook.days_left and not outlook.days_left[1]
        return None if capped and (self.size or 0) > (outlook.size or 0) else outlook.trend

    @property
    def share(self) -> float | None:
        return self.needed / self.size if self.size and self.needed is not None else None


@dataclass(frozen=True, kw_only=True)
class Result:
    scenario: Scenario
    findings: list[Finding]  # the one that binds first
    retries_refused: int

    @cached_property
    def refused(self) -> int:
        return sum(finding.refused for finding in self.findings)

    @cached_property
    def refused_by_day(self) -> Counter[int]:
        days: Counter[int] = Counter()
        for finding in self.findings:
            days.update({day: round(calls) for day, calls in finding.refused_by_day.items()})
        return +days

    @property
    def over(self) -> int:
        return sum(finding.over for finding in self.findings)

    @property
    def partial(self) -> bool:
        """There may have been more refusals than it counts."""
        return any(finding.partial for finding in self.findings)

    @property
    def estimated(self) -> bool:
        return any(finding.estimated for finding in self.findings)

    @property
    def refusing(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.refused or finding.partial]

    @property
    def first_outgrown(self) -> Finding | None:
        """Or else one that has a trend, and is not outgrown."""
        judged = [finding for finding in self.findings if finding.trend and finding.size]
        first = min(judged, key=lambda f: f.days_left[1] if f.days_left else inf, default=None)
        unknown = any(finding.outlook.trend and not finding.trend for finding in self.findings)
        return None if unknown and not (first and first.days_left) else first

    @property
    def binding(self) -> Finding | None:
        """It refuses the most or, where none does, comes nearest to its size."""
        return next((finding for finding in self.findings if finding.share is not None), None)


class Recording:
    """The demand of a span, read once at the detail that all of `scenarios` need."""

    def __init__(
        self,
        history: History,
        scenarios: Sequence[Scenario],
        *,
        span: Span | None = None,
        without: Client | None = None,
        link_retries: bool = True,
    ) -> None:
        self.history, self.without, self.link_retries = history, without, link_retries
        self.span = span or (history.period.start, history.period.end)
        wanted = {scenario.quota for scenario in scenarios}
        outlooks = sorted(history.outlooks, key=lambda outlook: outlook not in wanted)
        self.trials = trials_of(history, outlooks[:MOST_QUOTAS])
        left_out = history.names.clients.members(without) if without else []
        self.hours = read_hours(history.api, self.trials, self.span, left_out)
        self.cut_short = False  # there was more detail than a replay takes
        smallest = [min(one.size_of(trial).amount for one in scenarios) for trial in self.trials]
        self._demand = self._read(Source(history, self.trials, left_out), smallest)
        self._rules = [trial.rule or UNCOUNTED for trial in self.trials]
        self._peaks = demand_peaks(self._demand, self._rules)
        self._replays: dict[tuple[Size, ...], Replayed] = {}

    @cached_property
    def retries(self) -> int:
        return sum(demand.retry for demand in self._demand)

    @property
    def recorded_refusals(self) -> int:
        return sum(hour.refused for hour in self.hours.values())

    def _read(self, source: Source, sizes: Sequence[float]) -> list[Demand]:
        ranked = by_need(self.hours, self.trials, sizes)
        stored = StoredCall.objects.filter(api=source.api).aggregate(first=Min("started_at"))
        kept_from = inf if stored["first"] is None else floor_to(stored["first"], HOUR)
        kept = [hour for hour in ranked if hour.at >= kept_from]
        chosen = within_budget(kept, attrgetter("calls"), MOST_CALLS)
        for hour in chosen:
            hour.grain = SINGLE_CALLS
        demand = read_single_calls(source, self.hours, self.link_retries)

        rest = [hour for hour in ranked if hour.grain == HOUR]
        by_minute = within_budget(rest, self._minute_rows, MOST_MINUTE_ROWS)
        timed = set(within_budget(by_minute, attrgetter("refused"), MOST_REFUSALS))
        for hour in by_minute:
            hour.grain, hour.flooded = MINUTE, hour not in timed
        self.cut_short = len(chosen) < len(kept) or len(timed) < len(rest)
        spare = MOST_CALLS + MOST_MINUTE_ROWS - len(demand)
        slices = min(MOST_SLICES, spare // max(1, sum(map(self._minute_rows, by_minute))) or 1)
        demand += RollupReader(source, self.hours, MINUTE).by_minute(slices)
        demand += RollupReader(source, self.hours, HOUR).by_hour()
        return sorted(demand, key=attrgetter("at"))

    def _minute_rows(self, hour: Hour) -> int:
        trials = self.trials
        pools = sum(trials[n].in_calls and trials[n].gauge.window_s == MINUTE for n in hour.peaks)
        return min(hour.calls, max(1, pools) * HOUR // MINUTE)

    def under(self, scenario: Scenario) -> Result:
        sizes = tuple(scenario.size_of(trial) for trial in self.trials)
        if sizes not in self._replays:
            fits = all(peak <= size.amount for peak, size in zip(self._peaks, sizes, strict=True))
            self._replays[sizes] = replay([] if fits else self._demand, self._rules, sizes)
        replayed = self._replays[sizes]
        findings = [self._finding(n, size, replayed) for n, size in enumerate(sizes)]
        findings.sort(key=lambda f: (-f.refused, not f.partial, -(f.share or 0)))
        return Result(
            scenario=scenario, findings=findings, retries_refused=round(replayed.retries_refused)
        )

    def _finding(self, n: int, size: Size, replayed: Replayed) -> Finding:
        trial, hours = self.trials[n], self.hours.values()
        fitting = {grain for grain in (SINGLE_CALLS, MINUTE, HOUR) if trial.fits(grain)}
        skipped = [hour for hour in hours if hour.grain not in fitting]
        # A recorded peak still answers for an hour that is not replayed, if it is under the size.
        coarse = [h for h in skipped if n in h.ran_out or h.peaks.get(n, 0) > size.amount]
        # The API's own figure outranks ours, unless it holds calls that are to be left out.
        witnesses = skipped if trial.gauge.limit else hours
        long = trial.rule is not None and trial.rule.window_s >= HOUR
        mixed = long and any(hour.left_out for hour in hours)
        recorded = max(
            (h.peaks.get(n, 0) for h in witnesses if not h.left_out and not mixed), default=0
        )
        needed = max(self._peaks[n], recorded)
        ran_out = any(n in hour.ran_out for hour in hours)
        unsplit = any(h.left_out and h.peaks.get(n, 0) > needed for h in skipped)
        guessed = {  # days for which rollups leave something open
            floor_to(h.at, DAY)
            for h in hours
            if h.grain in fitting - {SINGLE_CALLS} and (h.refused or HOUR not in fitting)
        }
        return Finding(
            outlook=trial.outlook,
            size=None if size.amount == inf else size.amount,
            soft=size.soft,
            needed=ceil(needed) if trial.outlook.peak is not None else None,
            at_least=ran_out or unsplit,
            rough=bool(guessed) and needed > recorded,
            estimated=not guessed.isdisjoint(replayed.refused[n]),
            refused_by_day=replayed.refused[n],
            over=round(sum(replayed.over[n].values())),
            coarse_hours=0 if size.soft else len(coarse),
        )

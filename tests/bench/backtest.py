"""Scores the warnings against an 80% threshold: python -m tests.bench.backtest [--tuning]"""

import argparse
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from multiprocessing import Pool
from statistics import median
from time import process_time

from collector.limit import NEAR_SHARE
from dashboard.core.grains import DAY, HOUR, MINUTE, QUARTER
from dashboard.quotas.forecast.pace import latest_pace
from dashboard.quotas.forecast.projection import TOO_LITTLE_DATA, forecast, pace_decides
from dashboard.quotas.forecast.window_use import grain_of, window_use
from tests.bench.traffic import KINDS, MONTH, SCORED_S, make_traffic

LENGTHS = {
    5 * MINUTE: "5-minute",
    QUARTER: "15-minute",
    HOUR: "hourly",
    DAY: "daily",
    MONTH: "monthly",
}
QUOTAS = {5 * MINUTE: 4, QUARTER: 4, HOUR: 8, DAY: 24, MONTH: 8}  # of each kind
TUNING_SEED, REPORTED_SEED = 0, 7000  # the first of each run of seeds
UNUSED_SHARE = 0.01  # a window that is first read with more used was partly spent unseen
HOLD_MINUTES = 2
CHECK_S = 3
SEND_S = 13  # from an alert's firing to its message: ten seconds of gathering, and the next check
# The pace is looked at on each check. The rest costs more, so while all is calm it is asked less.
ASK_EVERY_S = {5 * MINUTE: MINUTE, QUARTER: MINUTE, HOUR: 2 * MINUTE, DAY: QUARTER, MONTH: 4 * HOUR}


@dataclass(frozen=True)
class Outcome:
    """One scored window. Times are minutes from its start, or None for never."""

    kind: str
    window_s: int
    first_day: bool  # it began with less than a day of history
    ran_out: int | None
    threshold: int | None
    forecast: float | None  # by the shipped rules: forecast to run out, or near the limit
    alerts: int  # by those rules, where one stays open until the all clear
    in_range: list[bool]  # for each warning, whether the true time was from earliest to latest
    asked: int
    asking_s: float


class Replay:
    """One window, as storage would have it at any minute."""

    def __init__(self, traffic, first):
        self.traffic, self.start = traffic, traffic.start + first * MINUTE
        self.size = traffic.window_s // MINUTE
        wanted = list(accumulate(traffic.demand[first : first + self.size], initial=0))
        self.ran_out = next((n for n, total in enumerate(wanted) if total >= traffic.limit), None)
        self.wanted = wanted
        self.last_chance_s = traffic.window_s - 1  # for an alert whose message is to come in time
        if self.ran_out:
            before, after = wanted[self.ran_out - 1 : self.ran_out + 1]
            part = (traffic.limit - before) / (after - before)
            self.last_chance_s = (self.ran_out - 1 + part) * MINUTE - SEND_S
        self.seen = [0]  # the last reading, after each minute
        self.watched = [0]  # the minute until which collecting went on from that reading
        self.read = []  # the minutes that have one
        for n in range(self.size):
            up = first + n not in traffic.outages
            read = up and traffic.demand[first + n] > 0
            self.seen.append(min(wanted[n + 1], traffic.limit) if read else self.seen[-1])
            self.watched.append(
                n + 1 if read or (up and self.watched[-1] == n) else self.watched[-1]
            )
            if read:
                self.read.append(n)
        self._peaks, self._taken = {}, 0

    def pace_at(self, seconds, used):
        count = bisect_left(self.read, seconds // MINUTE)
        points = [(n * MINUTE, self.wanted[n]) for n in self.read[:1]]
        points += [
            ((n + 1) * MINUTE, self.seen[n + 1]) for n in self.read[max(0, count - 3) : count]
        ]
        return latest_pace(points, used, self.traffic.limit, seconds)

    def urgent_in(self, minute):
        """Returns when in that minute the pace alone first warns, in minutes, or None."""
        limit, (before, after) = self.traffic.limit, self.seen[minute : minute + 2]
        grown = self.wanted[minute + 1] - before if after > before else 0
        if before + 20 * grown < limit:  # too slow to matter, and most minutes are
            return None
        for second in range(CHECK_S, MINUTE + 1, CHECK_S):
            at, used = minute * MINUTE + second, before + grown * second / MINUTE
            if at > self.last_chance_s:
                return None
            if pace_decides(limit, used, self.pace_at(at, used), self.traffic.window_s - at):
                return at / MINUTE
        return None

    def use_after(self, minutes):
        """Call it in order of time."""
        grain = grain_of(self.traffic.window_s)
        while self._taken < len(self.read) and (n := self.read[self._taken]) < minutes:
            self._peaks[(self.start + n * MINUTE) // grain * grain] = self.seen[n + 1]
            self._taken += 1
        n = self.read[0] if self._taken else 0
        was_spent = self.wanted[n] > UNUSED_SHARE * self.traffic.limit and minutes < self.size
        return window_use(
            start=self.start,
            reset_at=self.start + self.traffic.window_s,
            limit=self.traffic.limit,
            peaks=self._peaks,
            watched_until=self.start + self.watched[minutes] * MINUTE,
            first=(self.start + n * MINUTE, self.wanted[n]) if was_spent else None,
        )


def score_window(kind, replay, earlier):
    traffic = replay.traffic
    costs = []

    def ask(minutes):
        began = process_time()
        now = replay.start + minutes * MINUTE
        window = replay.use_after(minutes)
        pace = replay.pace_at(minutes * MINUTE, replay.seen[minutes])
        answer = forecast(window, earlier, used=replay.seen[minutes], now=now, pace=pace)
        costs.append(process_time() - began)
        return answer

    near, step = NEAR_SHARE * traffic.limit, ASK_EVERY_S[traffic.window_s] // MINUTE
    last = int(replay.last_chance_s // MINUTE)
    crossings = (n + HOLD_MINUTES for n in range(last - HOLD_MINUTES + 1) if replay.seen[n] >= near)
    fired, in_range, is_open = [], [], False
    answer, pending = TOO_LITTLE_DATA, {"forecast": 0, "near": 0}
    for minutes in range(last + 1):
        now, used = replay.start + minutes * MINUTE, replay.seen[minutes]
        if minutes % step == 0 or any(pending.values()):
            answer = ask(minutes)
            if answer.warn and replay.ran_out:
                at = replay.start + replay.ran_out * MINUTE
                in_range.append(answer.earliest <= at and at - MINUTE <= (answer.latest or at))
            is_open = is_open and not answer.all_clear
        if is_open:
            continue
        holds = {"forecast": answer.warn, "near": used >= near and answer.verdict != "will_last"}
        pending = {rule: pending[rule] + 1 if holds[rule] else 0 for rule in holds}
        held = max(pending.values()) > (0 if answer.runs_out_soon(now) else HOLD_MINUTES)
        if fires_at := minutes if held else replay.urgent_in(minutes):
            fired.append(fires_at)
            is_open, pending = True, dict.fromkeys(pending, 0)
    return Outcome(
        kind,
        traffic.window_s,
        replay.start - traffic.start < DAY,
        replay.ran_out,
        next(crossings, None),
        min(fired, default=None),
        len(fired),
        in_range,
        len(costs),
        sum(costs),
    )


def _is_needed(traffic, start):
    """Whether a window is scored, or is at a time of day that a scored one is compared with."""
    scored_s = SCORED_S[traffic.window_s]
    return scored_s >= DAY or (start - traffic.scored_from) % DAY < scored_s


def score_quota(kind, window_s, seed):
    traffic = make_traffic(kind, window_s, seed)
    earlier, outcomes = [], []
    for first in range(0, len(traffic.demand), window_s // MINUTE):
        if not _is_needed(traffic, traffic.start + first * MINUTE):
            continue
        replay = Replay(traffic, first)
        if replay.start >= traffic.scored_from:
            outcomes.append(score_window(kind, replay, earlier))
        if replay.read:  # storage knows nothing of a window without a reading
            earlier.append(replay.use_after(replay.size))
    return outcomes


@dataclass(frozen=True)
class Score:
    warned: float  # share of exhaustions
    lead: float  # median share of the window, where an exhaustion with no warning counts as 0
    false_alarms: int


def score(outcomes, rule):
    leads = [
        (one.ran_out - (getattr(one, rule) or one.ran_out)) * MINUTE / one.window_s
        for one in outcomes
        if one.ran_out
    ]
    false_alarms = sum(1 for one in outcomes if getattr(one, rule) and not one.ran_out)
    if not leads:
        return Score(float("nan"), float("nan"), false_alarms)
    return Score(sum(map(bool, leads)) / len(leads), median(leads), false_alarms)


def row(name, outcomes):
    ours, plain = score(outcomes, "forecast"), score(outcomes, "threshold")
    ran_out = sum(1 for one in outcomes if one.ran_out)
    cells = [f"{ours.warned:.0%} / {plain.warned:.0%}", f"{ours.lead:.1%} / {plain.lead:.1%}"]
    cells = [name, len(outcomes), ran_out, *(cells if ran_out else ["–", "–"])]
    return "| " + " | ".join(map(str, cells)) + f" | {ours.false_alarms} / {plain.false_alarms} |"


def report(outcomes):
    print("Each pair is the shipped rules / 80% threshold. Lead is a share of the window.\n")
    print("| Traffic | Windows | Ran out | Warned | Median lead | False alarms |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for kind in KINDS:
        print(row(kind, [one for one in outcomes if one.kind == kind]))
    for window_s, name in LENGTHS.items():
        print(row(f"all {name}", [one for one in outcomes if one.window_s == window_s]))
    print(row("all with no history", [one for one in outcomes if one.first_day]))
    print(row("all", outcomes), end="\n\n")
    ours, plain = score(outcomes, "forecast"), score(outcomes, "threshold")
    lead, false_alarms = ours.lead / plain.lead, ours.false_alarms / plain.false_alarms
    for met, text in (
        (ours.warned >= 0.95, f"{ours.warned:.1%} warned of, for at least 95%"),
        (lead >= 2, f"{lead:.2f} times the lead, for at least 2"),
        (false_alarms <= 0.5, f"{false_alarms:.2f} times the false alarms, for at most 0.5"),
    ):
        print("met:" if met else "MISSED:", text)
    alerts = [one.alerts for one in outcomes if one.alerts]
    print(f"\n{sum(n > 1 for n in alerts)} of {len(alerts)} warned windows alerted more than once")
    in_range = [hit for one in outcomes for hit in one.in_range]
    print(f"{sum(in_range) / len(in_range):.0%} of true warnings had the time within their range")
    for window_s, name in LENGTHS.items():
        some = [one for one in outcomes if one.window_s == window_s]
        cost_s = sum(one.asking_s for one in some) / sum(one.asked for one in some)
        print(f"{cost_s * 1000:.1f} ms for each {name} forecast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the seeds that it was tuned on")
    first = TUNING_SEED if parser.parse_args().tuning else REPORTED_SEED
    quotas = [
        (kind, window_s, first + n)
        for window_s, count in QUOTAS.items()
        for kind in KINDS
        for n in range(count)
    ]
    with Pool() as pool:
        report([one for some in pool.starmap(score_quota, quotas, chunksize=1) for one in some])


if __name__ == "__main__":
    main()

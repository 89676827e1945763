import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.core.grains import DAY, HOUR, MINUTE
from dashboard.quotas.forecast.projection import can_forecast, forecast
from dashboard.quotas.forecast.window_use import grain_of, window_use
from tests.bench.backtest import TUNING_SEED, score, score_quota
from tests.bench.traffic import KINDS

START = 1803895200
LIMIT = 5000


def watched(demand, start, window_s, until_s):
    """`demand` gives the total wanted after so many seconds of the window."""
    grain = grain_of(window_s)
    peaks = {
        start + at: min(LIMIT, demand(min(at + grain, until_s))) for at in range(0, until_s, grain)
    }
    return window_use(
        start=start,
        reset_at=start + window_s,
        limit=LIMIT,
        peaks=peaks,
        watched_until=start + until_s,
    )


def ask(demand, after_s, window_s=HOUR, earlier=(), blind_s=0):
    window = watched(demand, START, window_s, after_s)
    return forecast(
        window, earlier, used=min(LIMIT, demand(after_s)), now=START + after_s + blind_s
    )


def history(demand_on, days=28, window_s=DAY):
    return [
        watched(demand_on(back), START - back * DAY, window_s, window_s)
        for back in range(1, days + 1)
    ]


def spends(amount, first_hour, last_hour):
    return lambda s: amount * min(1, max(0, (s / HOUR - first_hour) / (last_hour - first_hour)))


def heavy(s):
    return 120 * s / MINUTE


@pytest.mark.parametrize("burst", [300, 1500])
def test_an_opening_burst_never_warns(burst):
    def demand(s):
        return burst * min(1, s / 120) + 20 * max(0, s - 120) / MINUTE

    answers = [ask(demand, s) for s in range(5, HOUR, 5)]
    assert not any(one.warn for one in answers)
    assert answers[-1].all_clear


def test_a_heavy_pace_warns_early_and_without_a_break():
    warned = [s for s in range(5, HOUR, 5) if ask(heavy, s).warn]
    assert warned[0] < 15 * MINUTE
    assert warned == list(range(warned[0], HOUR, 5))


def test_a_job_on_a_timer_gets_no_all_clear_between_its_runs():
    answers = [ask(lambda s: 1100 * (1 + s // 600), s) for s in range(60, 40 * MINUTE, 60)]
    first = [one.warn for one in answers].index(True)
    assert first < 25
    assert not any(one.all_clear for one in answers[first:])


def test_it_says_when_with_a_range_and_points():
    answer = ask(heavy, 20 * MINUTE)
    assert (answer.verdict, answer.from_history) == ("runs_out", False)
    assert answer.runs_out_at - START == pytest.approx(41 * MINUTE + 40)
    assert answer.earliest < answer.runs_out_at < (answer.latest or START + HOUR)
    assert answer.points[0] == (START + 20 * MINUTE, 2400, 2400, 2400)
    assert (answer.points[-1].at, answer.points[-1].middle) == (START + HOUR, pytest.approx(7200))


@pytest.mark.parametrize(
    ("after_s", "blind_s"),
    [(120, 0), (1200, 600), (3500, 100)],
    ids=["just begun", "nothing is collecting", "the window is over"],
)
def test_too_little_data_neither_warns_nor_clears(after_s, blind_s):
    answer = ask(heavy, after_s, blind_s=blind_s)
    assert (answer.verdict, answer.warn, answer.all_clear) == ("too_little_data", False, False)


def test_one_reading_is_too_little():
    now = START + 1800
    window = window_use(
        start=START, reset_at=START + HOUR, limit=LIMIT, peaks={now - 60: 3000}, watched_until=now
    )
    assert forecast(window, [], used=3000, now=now).verdict == "too_little_data"


def test_a_short_break_in_collecting_is_not_idle_time():
    assert ask(heavy, 1200, blind_s=240).runs_out_at == ask(heavy, 1200).runs_out_at


def test_a_job_that_always_ends_in_time_does_not_warn():
    job = spends(4000, 1, 4)
    assert ask(job, 3 * HOUR, DAY).warn
    answer = ask(job, 3 * HOUR, DAY, history(lambda back: job))
    assert (answer.verdict, answer.warn, answer.from_history) == ("will_last", False, True)


def test_a_job_still_to_come_is_counted():
    def day(morning):
        return lambda s: spends(morning, 0, 8)(s) + spends(3000, 20, 22)(s)

    assert ask(day(2500), 12 * HOUR, DAY).verdict == "will_last"
    answer = ask(day(2500), 12 * HOUR, DAY, history(lambda back: day(1500)))
    assert answer.warn
    assert START + 20 * HOUR < answer.runs_out_at < START + 22 * HOUR


def test_the_same_weekday_counts_most():
    earlier = history(lambda back: spends(1000 if back % 7 else 4500, 12, 18))
    assert ask(lambda s: 0, 6 * HOUR, DAY, earlier).points[-1].middle > 3500


def test_an_hourly_quota_learns_from_the_same_hour():
    job = spends(4000, 0, 0.25)
    assert ask(job, 10 * MINUTE).warn
    assert not ask(job, 10 * MINUTE, HOUR, history(lambda back: job, 7, HOUR)).warn


def test_days_that_ran_out_are_not_taken_to_have_gone_quiet():
    earlier = history(lambda back: spends(10_000, 0, 24))
    assert ask(spends(6000, 0, 24), 12 * HOUR, DAY, earlier).warn


def test_one_runaway_day_is_not_the_usual():
    earlier = history(lambda back: spends(90_000 if back == 7 else 2000, 0, 24))
    assert ask(spends(2000, 0, 24), HOUR, DAY, earlier).points[-1].middle == pytest.approx(
        2000, 0.1
    )


def test_a_month_learns_from_its_own_days():
    answer = ask(spends(LIMIT, 0, 20 * 24), 10 * DAY, 30 * DAY)
    assert (answer.warn, answer.from_history) == (True, True)
    assert answer.runs_out_at - START == pytest.approx(20 * DAY)


@pytest.mark.parametrize(
    ("shape", "window_s", "expected"),
    [
        ("fixed", HOUR, True),
        ("unknown", DAY, True),
        ("fixed", 300, True),
        ("fixed", 240, False),
        ("fixed", None, False),
        ("sliding", DAY, False),
        ("bucket", HOUR, False),
    ],
)
def test_which_quotas_get_a_forecast(shape, window_s, expected):
    assert can_forecast(shape, window_s) is expected


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    window_s=st.sampled_from([HOUR, DAY, 25 * HOUR, 31 * DAY]),
    offset=st.floats(0, 900),
    elapsed=st.floats(0, 1),
    used=st.floats(0, LIMIT),
    peaks=st.dictionaries(st.integers(-200, 100), st.floats(0, LIMIT * 1.1), min_size=8),
)
def test_any_readings_give_lines_in_order(window_s, offset, elapsed, used, peaks):
    start = START + offset
    now = start + elapsed * window_s
    peaks = {START + n * grain_of(window_s): peak for n, peak in peaks.items()}
    *earlier, window = (
        window_use(start=at, reset_at=at + window_s, limit=LIMIT, peaks=peaks, watched_until=now)
        for at in (start - 2 * window_s, start - window_s, start)
    )
    answer = forecast(window, earlier, used=used, now=now)
    times = [at for at in (answer.earliest, answer.runs_out_at, answer.latest) if at]
    assert [now, *times] == sorted([now, *times])
    assert all(used - 1e-6 <= p.low <= p.middle + 1e-6 <= p.high + 2e-6 for p in answer.points)
    assert not answer.points or answer.points[-1].at == window.reset_at
    assert not answer.warn or answer.verdict == "runs_out"


def test_it_beats_a_plain_threshold_on_a_part_of_the_backtest():
    outcomes = [
        one for kind in KINDS for n in range(4) for one in score_quota(kind, DAY, TUNING_SEED + n)
    ]
    ours, plain = score(outcomes, "forecast"), score(outcomes, "threshold")
    assert ours.warned >= 0.9
    assert ours.lead >= 2 * plain.lead
    assert ours.false_alarms <= plain.false_alarms / 2

import time
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from dashboard.analysis.grains import DAY, ceil_to, floor_to
from dashboard.analysis.period import Span
from dashboard.capacity import wording
from dashboard.capacity.charts import peaks_chart, refusals_chart
from dashboard.capacity.forms import WhatIfForm
from dashboard.capacity.outlook import History, Outlook, history_of
from dashboard.capacity.plans import plan_advice, plan_rows, plan_scenarios
from dashboard.capacity.what_if import Recording, Scenario
from dashboard.pages.ranges import read_range
from dashboard.storage.models import Api

MOST_ROWS = 200


@require_GET
def capacity_page(request: HttpRequest) -> HttpResponse:
    now = time.time()
    histories = [history for api in Api.objects.active() if (history := history_of(api, now))]
    rows = [(outlook, history) for history in histories for outlook in history.outlooks]
    rows.sort(key=lambda row: row[0].risk)
    context = {
        "histories": [history for history in histories if history.outlooks],
        "rows": rows[:MOST_ROWS],
        "more": len(rows[MOST_ROWS:]),
        "ran_out": sum(outlook.tone == "exhausted" for outlook, _ in rows),
        "near": sum(outlook.tone == "near" for outlook, _ in rows),
    }
    return render(request, "capacity/overview.html", context)


@require_GET
def what_if_page(request: HttpRequest, slug: str, pk: int | None = None) -> HttpResponse:
    api, now = get_object_or_404(Api, slug=slug), time.time()
    history = history_of(api, now)
    outlooks = history.outlooks if history else []
    outlook = next((one for one in outlooks if pk is None or pk in one.gauge.ids), None)
    if history is None or outlook is None:
        if pk is not None:
            raise Http404
        return render(request, "capacity/nothing.html", {"api": api})
    form = WhatIfForm(request.GET, history, wording.name_of(outlook, history))
    span, fault = _chosen_span(request, history, now)
    context = {
        "api": api,
        "history": history,
        "outlook": outlook,
        "form": form,
        "fault": fault,
        "narrowed": span is not None,
        **_answer(history, outlook, form.cleaned_data if form.is_valid() else {}, span, now),
    }
    return render(request, "capacity/what_if.html", context)


def _chosen_span(request: HttpRequest, history: History, now: float) -> tuple[Span | None, str]:
    """Dragging across a chart narrows the replay to those days."""
    if not request.GET.get("from") and not request.GET.get("to"):
        return None, ""
    shown, whole = read_range(request, [history.api], now), history.period
    if shown.fault:
        return None, shown.fault
    # A period is widened to the viewer's days, so its middles tell which UTC days were meant.
    slack_s = DAY / 2 if shown.period.step >= DAY else 0
    start = max(whole.start, floor_to(shown.period.start + slack_s, DAY))
    end = min(whole.end, ceil_to(shown.period.end - slack_s, DAY))
    return ((start, end), "") if start < end else (None, "That range is not in the days shown.")


def _answer(
    history: History, outlook: Outlook, asked: dict[str, Any], span: Span | None, now: float
) -> dict[str, Any]:
    scenario = Scenario(asked.get("plan") or None, outlook, asked.get("size"))
    recording = Recording(
        history,
        [scenario, Scenario(), *plan_scenarios(history.api)],
        span=span,
        without=history.names.clients[asked["without"]] if asked.get("without") else None,
        link_retries=not asked.get("attempts"),
    )
    result, plans = recording.under(scenario), plan_rows(recording)
    own = next(finding for finding in result.findings if finding.outlook is outlook)
    shown = {one.scenario.plan: one for one in [*(row.result for row in plans), result]}
    return {
        "recording": recording,
        "result": result,
        "changed": any(asked.values()),
        "days": wording.days_of(*recording.span),
        "verdict": wording.verdict(result, recording),
        "plans": plans,
        "advice": plan_advice(plans),
        "doubt": wording.doubt(recording),
        "trend": wording.describe_trend(outlook, now),
        "notes": wording.notes_on(recording, list(shown.values())),
        "peaks_chart": peaks_chart(history, outlook, own.size),
        "refusals_chart": refusals_chart(recording, result, now) if result.refused else None,
    }

import time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_GET

from dashboard.pages.ranges import read_range
from dashboard.pages.tables import chosen_names
from dashboard.reports.formats import to_csv
from dashboard.reports.names import ReportNames
from dashboard.reports.usage import GROUPS, Report
from dashboard.storage.models import Api
from dashboard.wording import local


@require_GET
def usage_csv(request: HttpRequest) -> HttpResponse:
    apis, filters = list(Api.objects.all()), {}
    if slug := request.GET.get("api"):
        names = ReportNames(get_object_or_404(Api, slug=slug))
        apis, chosen = [names.api], chosen_names(request, names)
        filters = {sort: [names.shown(sort, name.pk)] for sort, name in chosen.items()}
    shown = read_range(request, apis, time.time())
    if shown.fault:
        return HttpResponse(shown.fault, content_type="text/plain; charset=utf-8", status=400)
    period = shown.period
    by = [group for group in GROUPS if group in request.GET.get("by", "api,endpoint").split(",")]
    report = Report(period.start, period.end, period.zone, by, apis, filters)
    days = f"{local(period.start):%Y-%m-%d}-to-{local(period.end - 1):%Y-%m-%d}"
    return HttpResponse(
        to_csv(report.columns, report.rows()).encode("utf-8-sig"),
        content_type="text/csv; charset=utf-8",
        headers={
            "Content-Disposition": content_disposition_header(
                True, f"{slug or 'quotamark'}-usage-{days}.csv"
            )
        },
    )

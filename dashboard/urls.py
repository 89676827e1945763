from django.urls import include, path

from dashboard.models import Account, Client, Endpoint
from dashboard.pages import (
    api,
    api_removal,
    api_settings,
    calls,
    connect,
    health,
    name,
    overview,
    quota,
    refusals,
    settings,
    teams,
    upload,
    usage_csv,
)

urlpatterns = [
    path("healthz", health.healthz),
    path("", overview.overview, name="overview"),
    path("apis/<slug:slug>", api.api_page, name="api"),
    path("apis/<slug:slug>/calls", calls.calls_page, name="calls"),
    path("apis/<slug:slug>/connect", connect.connect, name="connect"),
    path("endpoints/<int:pk>", name.name_page, {"model": Endpoint}, name="endpoint"),
    path("clients/<int:pk>", name.name_page, {"model": Client}, name="client"),
    path("accounts/<int:pk>", name.name_page, {"model": Account}, name="account"),
    path("quotas/<int:pk>", quota.quota_page, name="quota"),
    path("refusals", refusals.refusals_page, name="refusals"),
    path("usage.csv", usage_csv.usage_csv, name="usage-csv"),
    path("settings/", settings.settings_page, name="settings"),
    path("settings/keys/<int:pk>/revoke", settings.revoke, name="revoke-key"),
    path("settings/add-api", api_settings.add_api, name="add-api"),
    path("settings/apis/<slug:slug>", api_settings.api_settings, name="api-settings"),
    path(
        "settings/apis/<slug:slug>/archive", api_removal.archive, {"archived": True}, "archive-api"
    ),
    path(
        "settings/apis/<slug:slug>/restore", api_removal.archive, {"archived": False}, "restore-api"
    ),
    path("settings/apis/<slug:slug>/delete", api_removal.delete, name="delete-api"),
    path("settings/limits/<int:pk>/remove", api_settings.drop_limit, name="remove-limit"),
    path(
        "settings/response-rules/<int:pk>/remove",
        api_settings.remove_response_rule,
        name="remove-response-rule",
    ),
    path("settings/endpoints/<int:pk>", name.edit_name, {"model": Endpoint}, name="edit-endpoint"),
    path("settings/clients/<int:pk>", name.edit_name, {"model": Client}, name="edit-client"),
    path("settings/accounts/<int:pk>", name.edit_name, {"model": Account}, name="edit-account"),
    path("settings/teams", teams.teams_page, name="teams"),
    path("settings/teams/<int:pk>", teams.edit_team, name="edit-team"),
    path("settings/teams/<int:pk>/remove", teams.remove_team, name="remove-team"),
    path("settings/import", upload.import_page, name="import"),
    path("settings/import/<int:pk>", upload.import_progress, name="import-progress"),
    path("", include("dashboard.alerts.urls")),
    path("", include("dashboard.capacity.urls")),
    path("", include("dashboard.incidents.urls")),
    path("", include("dashboard.ingest.urls")),
    path("", include("dashboard.ops.urls")),
    path("", include("dashboard.ingest.polls.urls")),
    path("", include("dashboard.api.urls")),
    path("", include("dashboard.reports.urls")),
    path("", include("dashboard.users.urls")),
]

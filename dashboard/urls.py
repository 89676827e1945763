from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from dashboard.pages import (
    api,
    api_settings,
    calls,
    connect,
    export,
    health,
    name,
    overview,
    quota,
    refusals,
    settings,
    sign_in,
    upload,
)
from dashboard.storage.models import Account, Client, Endpoint

urlpatterns = [
    path("healthz", health.healthz),
    path("sign-in", LoginView.as_view(template_name="sign_in.html"), name="sign-in"),
    path("sign-out", LogoutView.as_view(), name="sign-out"),
    path("first-run/<token>", sign_in.first_run, name="first-run"),
    path("demo/<token>", sign_in.demo, name="demo"),
    path("", overview.overview, name="overview"),
    path("apis/<slug:slug>", api.api_page, name="api"),
    path("apis/<slug:slug>/calls", calls.calls_page, name="calls"),
    path("apis/<slug:slug>/connect", connect.connect, name="connect"),
    path("endpoints/<int:pk>", name.name_page, {"model": Endpoint}, name="endpoint"),
    path("clients/<int:pk>", name.name_page, {"model": Client}, name="client"),
    path("accounts/<int:pk>", name.name_page, {"model": Account}, name="account"),
    path("quotas/<int:pk>", quota.quota_page, name="quota"),
    path("refusals", refusals.refusals_page, name="refusals"),
    path("usage.csv", export.usage_csv, name="usage-csv"),
    # Everything under settings/ changes the installation.
    path("settings/", settings.settings_page, name="settings"),
    path("settings/keys/<int:pk>/revoke", settings.revoke, name="revoke-key"),
    path("settings/add-api", api_settings.add_api, name="add-api"),
    path("settings/apis/<slug:slug>", api_settings.api_settings, name="api-settings"),
    path("settings/limits/<int:pk>/remove", api_settings.drop_limit, name="remove-limit"),
    path("settings/endpoints/<int:pk>", name.edit_name, {"model": Endpoint}, name="edit-endpoint"),
    path("settings/clients/<int:pk>", name.edit_name, {"model": Client}, name="edit-client"),
    path("settings/accounts/<int:pk>", name.edit_name, {"model": Account}, name="edit-account"),
    path("settings/import", upload.import_page, name="import"),
    path("settings/import/<int:pk>", upload.import_progress, name="import-progress"),
]

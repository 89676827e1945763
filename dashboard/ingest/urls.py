from django.urls import path

from dashboard.ingest import views, views_settings

urlpatterns = [
    path("ingest", views.ingest, name="ingest"),
    path("v1/traces", views.traces, name="traces"),
    path(views_settings.NODE_HOOK, views_settings.node_hook, name="node-hook"),
    path("settings/hosts/<int:pk>/adopt", views_settings.adopt, name="adopt-host"),
]

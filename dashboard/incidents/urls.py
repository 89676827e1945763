from django.urls import path

from dashboard.incidents import listing, views

urlpatterns = [
    path("incidents", listing.incidents_page, name="incidents"),
    path("incidents/<int:pk>", views.incident_page, name="incident"),
    path("incidents/<int:pk>/acknowledge", views.acknowledge, name="acknowledge-incident"),
    path("incidents/<int:pk>/notes", views.add_note, name="add-note"),
    path("incidents/<int:pk>.md", views.summary, name="incident-summary"),
]

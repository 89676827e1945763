from django.urls import path

from dashboard.incidents import views

urlpatterns = [path("incidents/<int:pk>", views.incident_page, name="incident")]

from django.urls import path

from dashboard.capacity import views

urlpatterns = [
    path("capacity", views.capacity_page, name="capacity"),
    path("capacity/<slug:slug>", views.what_if_page, name="api-capacity"),
    path("capacity/<slug:slug>/<int:pk>", views.what_if_page, name="quota-capacity"),
]

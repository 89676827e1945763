from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from dashboard.team import sign_in

urlpatterns = [
    path("sign-in", LoginView.as_view(template_name="sign_in.html"), name="sign-in"),
    path("sign-out", LogoutView.as_view(), name="sign-out"),
    path("first-run/<token>", sign_in.first_run, name="first-run"),
    path("demo/<token>", sign_in.demo, name="demo"),
]

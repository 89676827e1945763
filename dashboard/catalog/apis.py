"""Adds, changes and archives an API."""

import re
from typing import Any
from urllib.parse import urlsplit

from django import forms

from collector.finding import split_origin
from collector.hook.quotamark_hook.describing.urls import scrub_url
from collector.providers import GENERAL, PROVIDERS, Provider, find_provider
from collector.reading.paths import hide_base_keys
from dashboard.catalog.dirty import mark_dirty
from dashboard.catalog.discovery import RESERVED_SLUGS
from dashboard.catalog.routes import regroup
from dashboard.core.secrets import seal
from dashboard.installation import publish_settings
from dashboard.models import Api
from dashboard.ui.fields import LowerChoiceField, clean_web_url
from dashboard.users.audit import log_change

_SLUG = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?")  # so that it can be a host name's label
_PLACEHOLDER = re.compile(r"\{(?:token|id|email)\}")


def provider_choices() -> list[tuple[str, str]]:
    first = ("copera", "monday")
    ordered = sorted(PROVIDERS.values(), key=lambda p: (p.name not in first, p.title.lower()))
    return [("", "Find it from the host"), *((p.name, p.title) for p in ordered)]


class ApiForm(forms.ModelForm):  # type: ignore[type-arg]
    """An API's name, address, provider and plan."""

    slug = forms.CharField(
        max_length=63,
        label="Name",
        help_text="Lower-case letters, digits and hyphens. It goes in the proxy's URL.",
    )
    base_url = forms.CharField(
        max_length=500,
        required=False,
        label="Base URL",
        help_text="What your program calls today. A known provider needs none.",
    )
    provider = LowerChoiceField(
        required=False,
        choices=provider_choices,
        error_messages={
            "invalid_choice": "There is no provider named %(value)s. There are:"
            f" {', '.join(sorted(PROVIDERS))}."
        },
    )
    plan = forms.CharField(
        max_length=40,
        required=False,
        widget=forms.Select,
        help_text="Some limits are never reported and depend on the plan. Without it they"
        " show as unknown.",
    )
    field_order = ["slug", "base_url", "provider", "plan", "proxied"]

    class Meta:
        model = Api
        fields = ["slug", "base_url", "plan", "proxied"]
        labels = {"proxied": "The proxy may forward to it"}

    def __init__(self, data: Any = None, api: Api | None = None, **kwargs: Any) -> None:
        super().__init__(data, instance=api, **kwargs)
        if api:
            self.initial["provider"] = api.provider.name
            slug = self.fields["slug"]
            slug.disabled = True
            slug.help_text = "It cannot change, since programs, links and calls in transit use it."
        self.fields["plan"].widget.choices = [
            ("", "Not known"),
            *(
                (p.title, [(plan, plan.title()) for plan in p.plans])
                for p in PROVIDERS.values()
                if p.plans
            ),
        ]

    def clean_slug(self) -> str:
        slug: str = self.cleaned_data["slug"].lower().strip("/")
        if "." in slug or ":" in slug:
            raise forms.ValidationError(
                "Give a short name with no dot, such as orders. The address is the base URL."
            )
        if not _SLUG.fullmatch(slug):
            raise forms.ValidationError("A name has only letters a to z, digits and hyphens.")
        if slug in RESERVED_SLUGS:
            raise forms.ValidationError(f"The proxy uses the name {slug} itself.")
        if other := Api.objects.filter(slug=slug).exclude(pk=self.instance.pk).first():
            archived = " It is archived, and its settings can restore it." if other.archived else ""
            raise forms.ValidationError(f"There is already an API named {slug}.{archived}")
        return slug

    def clean_base_url(self) -> str:
        if not (text := self.cleaned_data["base_url"]):
            return ""
        url = clean_web_url(text, "https://api.example.com/v1")
        parts = urlsplit(url)
        if parts.username is not None or parts.query or parts.fragment:
            raise forms.ValidationError(
                "A base URL holds no user name, password, query or fragment. Your program sends"
                " those."
            )
        url = "".join(split_origin(url)).rstrip("/")
        if url == self.instance.base_url:  # as it was shown, so its secret stays
            return url
        if _PLACEHOLDER.search(url):
            raise forms.ValidationError(
                "A secret was left out of this base URL when it was shown. Enter the whole URL."
            )
        masked = hide_base_keys(scrub_url(url, []).url)
        if url != self.instance.real_base_url:
            self.instance.secret_base_url = "" if masked == url else seal(url)
        return masked

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        provider = data["provider"] = _choose_provider(
            data["provider"], data["base_url"], data["slug"]
        )
        if not data["base_url"]:
            data["base_url"], self.instance.secret_base_url = provider.base_url, ""
        if not data["base_url"]:
            self.add_error(
                "base_url", "Give the API's base URL, such as https://api.example.com/v1."
            )
        if self.data.get("plan") is None and self.instance.plan in provider.plans:
            data["plan"] = self.instance.plan  # only an empty value clears it
        plan = data["plan"] = data["plan"].lower()
        if plan and plan not in provider.plans:
            self.add_error(
                "plan",
                f"{provider.title} has no plan named {plan}. Its plans are:"
                f" {', '.join(provider.plans)}."
                if provider.plans
                else "No limit of this API is known by plan. Leave the plan out.",
            )
        return data

    def store(self) -> Api:
        """Writes the API and nothing else, so that a transaction can take it back."""
        api: Api = super().save(commit=False)
        api.provider_name = self.cleaned_data["provider"].name
        # The recorder writes the other fields meanwhile.
        fields = ["base_url", "secret_base_url", "proxied", "provider_name", "plan", "archived"]
        with log_change(api):
            api.save(update_fields=fields if api.pk else None)
        regroup(api)  # a rule may have been typed with the new base path
        mark_dirty(api)
        return api

    def save(self, commit: bool = True) -> Api:
        api = self.store()
        publish_settings()
        return api


def set_archived(api: Api, archived: bool) -> None:
    api.archived = archived
    with log_change(api):
        api.save(update_fields=["archived"])
    publish_settings()


def _choose_provider(name: str, base_url: str, slug: str) -> Provider:
    if name:
        return PROVIDERS[name]
    if base_url:
        return find_provider(urlsplit(base_url).netloc) or GENERAL
    return PROVIDERS.get(slug, GENERAL)

from django.core.validators import RegexValidator
from django.db import models

MAX_TEAM_CHARS = 64


class Team(models.Model):
    """A name for some clients, across all APIs. `catalog.teams` says which clients those are."""

    name = models.CharField(
        max_length=MAX_TEAM_CHARS,
        unique=True,
        validators=[RegexValidator(r"^\w", "Start the name with a letter or a digit.")],
        help_text="Such as payments.",
    )
    clients = models.JSONField(default=list, blank=True)  # names, and patterns with *

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

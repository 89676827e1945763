"""Running an installation: backups, checks, and collectors on other networks."""

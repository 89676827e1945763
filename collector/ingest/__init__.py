"""Decodes what hooks and OpenTelemetry exporters post into exchanges."""

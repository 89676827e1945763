"""Takes the batches of hooks and the spans of OpenTelemetry exporters at the web port."""

"""What raises an alert. Each rule reads stored data, and changes nothing."""

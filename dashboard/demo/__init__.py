"""Stand-ins for Copera and monday.com, and the traffic that the demo sends them. No Django."""

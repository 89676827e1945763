"""What an admin sets up, checked the same way from a page and from a command."""

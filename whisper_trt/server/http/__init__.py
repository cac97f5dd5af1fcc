"""What the HTTP routes of every protocol share."""

"""What the live routes of every protocol share."""

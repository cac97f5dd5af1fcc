"""What the WebSocket routes of every protocol share."""

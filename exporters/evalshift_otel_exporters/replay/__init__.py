"""What the CLI sends when it replays a case, compared with what the application sent."""

"""Model calls, as seen in their HTTP requests and replies."""

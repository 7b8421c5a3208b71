"""The server's side of each model API. It shares no code with the client that it tests."""

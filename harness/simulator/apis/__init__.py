"""The server's side of each model API. It shares no code with the client that it tests.

Each API's module has three functions: `read` parses a request, `whole` builds the reply's JSON body, and `events`
turns that body into server-sent events.
"""

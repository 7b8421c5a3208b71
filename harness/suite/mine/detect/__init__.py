"""Working out a project's install and test commands from its files."""

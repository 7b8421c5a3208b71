"""How runs went about their tasks, and what that suggests about an arm's losses."""

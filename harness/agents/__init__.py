"""What an arm's author uses. The agent loop is in agent.py."""

"""Output for people: text that cannot control a terminal, and tables that fit its width."""

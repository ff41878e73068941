"""Training policies: one PPO core, and the leagues that it runs."""

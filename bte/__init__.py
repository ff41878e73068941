"""The science: games, policies, rollouts, the encoder, statistics and figures."""

"""The LSTM that names a pair from the teammate's observations."""

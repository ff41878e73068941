"""The LSTM that learns from episodes how each policy acts, and JaxAHT's classifier."""

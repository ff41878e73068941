"""What is worked out from episodes and latents: intervals, contrasts, distances and maps."""

"""The stage graph: plan, key, resume and seal."""

"""What users write: pipeline files, presets and JaxAHT's YAMLs."""

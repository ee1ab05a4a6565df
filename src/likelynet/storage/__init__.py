"""Open model files, of this format version and of earlier ones."""

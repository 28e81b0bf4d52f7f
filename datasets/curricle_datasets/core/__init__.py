"""What all four packages build on: errors, hashes, registries, settings and plugins."""

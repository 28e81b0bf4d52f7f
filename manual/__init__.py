"""What builds the manual in docs/: its generated pages, the tutorial's output, and its site."""

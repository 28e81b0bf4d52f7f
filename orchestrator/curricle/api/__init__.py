"""The verbs of the Python API. The command line only parses arguments for them, and prints what they return."""

"""The ways by which a rank's weights reach engines in other processes, a file each. None pickles a tensor."""

"""From the points of a grid to trials, and from trials to the stages of work that a folder lacks."""

"""From a trial's settings to its id, its schedule, the names of its states and its evaluations. It needs no torch."""

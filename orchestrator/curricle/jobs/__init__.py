"""Work that is sent to a cluster through the Ray Jobs API."""

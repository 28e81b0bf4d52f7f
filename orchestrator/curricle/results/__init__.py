"""Reading what trials produced: as a study for the dashboards, as a model card, or to grade it again."""

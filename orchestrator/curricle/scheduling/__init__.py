"""How large each job is, and which starts next. None of it knows Ray, so it also serves as a simulator."""

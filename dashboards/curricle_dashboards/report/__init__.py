"""The report: Python works out every number and sentence, and the page in `web/` lets a reader pick among them."""

"""Problems as the tokens of one model."""

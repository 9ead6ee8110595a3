"""End-to-end jobs from the user's files to a model. Only these modules call the quantizer."""

"""Acoustic transfer from a source to two microphones: array responses, SOFA files and rooms."""

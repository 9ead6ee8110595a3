"""Quantization of Keras networks to int8 TFLite, model inspection, and export to C."""

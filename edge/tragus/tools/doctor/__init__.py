"""The checks of `tragus doctor`: a device's settings, microphones, geometry and own voice, and its yaw."""

"""Training of the front end's time-frequency mask estimator, so that a masked SRP peaks at the talker."""

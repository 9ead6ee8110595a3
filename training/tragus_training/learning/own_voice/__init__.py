"""Training of the three small networks of tragus.own_voice."""

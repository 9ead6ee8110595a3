"""The layout and scaling of a compact network's tensors.

Its output is a speech logit, and then three values for each direction of the model's grid.
"""

MAIN_LOGIT = 0  # across directions, of the main talker being nearest to this one
PRESENCE_LOGIT = 1  # of any talker being near this direction
OFFSET = 2  # from this direction to that talker
VALUES_PER_DIRECTION = 3
OFFSET_UNIT_DEG = 2.0

# The real value of one int8 step. No input has a zero point.
INPUT_SCALES = {"ccf": 1 / 64, "ild": 1 / 32, "levels": 1 / 32, "size": 1 / 32}
STATE_SCALE = 1 / 127

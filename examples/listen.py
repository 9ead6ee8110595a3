"""Print the talker's direction as the daemon sends it."""

from tragus import Client

with Client() as client:
    for message in client:
        if message.speech:
            print(f"{message.azimuth_deg:+.0f} degrees, confidence {message.confidence:.2f}", flush=True)

"""Camera calibration from a robot's own recording, and the twin that it makes."""

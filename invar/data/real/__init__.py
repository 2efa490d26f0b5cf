"""Real data in: image folders, videos, LeRobot datasets and joint logs. Nothing imports torch."""

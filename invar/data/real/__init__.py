"""Readers for real data: pictures, videos, LeRobot datasets and joint logs. None uses torch."""

"""Environments: one interface, and the simulators behind it."""

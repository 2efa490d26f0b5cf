"""Sim-to-real transfer: probes are fitted on a twin's renders, and scored on its real frames."""

"""System identification: fitting a simulator's cameras and servos to real recordings."""

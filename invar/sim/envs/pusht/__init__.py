"""Push-T: gym-pusht's physics, drawn by MuJoCo. Lengths are in its pixels, with y downwards."""

"""Push-T: gym-pusht's physics, rendered by MuJoCo. Lengths are in its pixels, with y down."""

"""How closely a simulated arm moves like the real one, and the fit that brings it closer."""

"""`invar policy benchmark`: an encoder's policies beside its backbone's, as the world changes."""

"""`invar policy benchmark`: policies on an encoder and on its backbone, under appearance shifts."""

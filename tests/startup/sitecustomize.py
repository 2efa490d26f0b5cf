"""Runs at the start of every Python process that a test launches.

Most of those processes do little but import torch. Collecting garbage during the imports, and
again at exit, would take a third of their time.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)

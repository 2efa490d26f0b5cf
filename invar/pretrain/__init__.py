"""Fine-tuning a ViT so that a randomized view gives the features of the clean one.

Start with method.py, which is the method. launch.py sets a run up, and loop.py drives it.
"""

"""Demonstrations, behavior cloning on a frozen encoder, and closed-loop episodes.

This file imports nothing: simulation workers load no torch, and a saved policy needs no MuJoCo.
"""

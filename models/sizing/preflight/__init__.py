"""Estimates the GPU memory of a training job from its model and settings."""

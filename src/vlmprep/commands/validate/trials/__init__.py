"""The parts of trial.py."""

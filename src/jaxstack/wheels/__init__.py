"""Pins -> wheels -> layers."""

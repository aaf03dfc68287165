"""Ops on Ascend's NPUs."""

"""Segmenters, translators and discriminators."""

"""Turns users' files into arrays: finding, pairing and decoding images and labels."""

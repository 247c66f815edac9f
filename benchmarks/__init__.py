"""This project beside PyTorch. Not part of the installed package."""

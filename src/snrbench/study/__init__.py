"""Kept for the workflows that release 140f9cd wrote, which import from here."""

"""Kept for the workflows that release 140f9cd wrote, which import from here."""

from snrbench.core.errors import UserError as UserError

"""The revision of the results."""

# Raise it when the same settings give other results, beyond rounding. It is among every job's
# settings, so all of them run again, under new names.
REVISION = 1

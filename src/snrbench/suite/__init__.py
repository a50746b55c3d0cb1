"""The models and data that the suite's tasks name, as a user's config would.

These modules' names and bytes are in the digests of the suite's jobs and in its stored results.
So moving or editing one loses every result of its task.
"""

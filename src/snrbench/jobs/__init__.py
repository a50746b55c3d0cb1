"""The workflow's jobs: what each is given (`specs`), which there are (`plan`), and running them."""

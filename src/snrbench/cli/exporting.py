"""`snrbench export`: a trained run as a safetensors file."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save

from snrbench.backends.own_model import users_name
from snrbench.core.errors import UserError
from snrbench.pipeline.commands.finished import find_weights
from snrbench.store.files import atomic


def export_run(
    path: Path, out: Path, experiment: str | None, run: str | None, seed: int | None
) -> str:
    if out.suffix.lower() != ".safetensors":
        raise UserError(f"the file's name must end in .safetensors, and {out.name} doesn't")
    found = find_weights(path, experiment, run, seed)
    values = {users_name(name): np.array(value, order="C") for name, value in found.values.items()}
    with atomic(out) as temporary:
        temporary.write_bytes(save(values, {"config": found.config}))
    return f"Wrote {out}, with the {len(values)} tensors of {found.path}"

"""The questions that the checks ask of a user's model. Each backend answers them, in NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from snrbench.backends.auditing import Loss
from snrbench.core.batches import Layout
from snrbench.core.models import Array, Parameters, Traits


class Change(NamedTuple):
    """One of q's transforms, at a sample for each of some rows."""

    name: str
    claimed: Array  # [rows], the log-determinant that it gives
    units: int
    pulled: Callable[[Array], Array]  # from v [units] to vᵀJ [rows, units], by autograd


class Inspector(Protocol):
    """Runs a user's model on a few rows. Parameters go by their `stored_name`."""

    model: Any  # the user's own object
    adapter: Any  # through which its backend runs it
    x: Array  # the rows that it is tried on
    layout: Layout
    points: Array | None  # as in `Own`
    names: tuple[str, str]  # what the user calls q and log_joint
    missing: bool  # whether its data have a NaN
    half_precision: bool  # whether it computes anything in 16 bits
    noise_units: int  # this and the next are as in `Model`, once it is `knowing` its traits
    units: int

    def parameters(self) -> Parameters:
        """The values of the parameters that train."""

    def buffers(self) -> Parameters:
        """The values of the other state that running it changes."""

    def constants(self) -> Parameters:
        """The values of the rest of its state: frozen parameters, and buffers such as masks."""

    def members(self, role: str) -> set[str] | None:
        """None if the model doesn't say."""

    def load(self, weights: Path) -> None: ...

    def evaluated(self) -> "Inspector":
        """The same model in evaluation mode."""

    def sample(self, x: Array) -> list[Array]:
        """A sample of each latent, with a row for each row of x."""

    def densities(
        self, x: Array, z: list[Any], parameters: Parameters | None = None, seed: int | None = None
    ) -> list[Array]:
        """log q and log p. With one `seed`, a random layer gives the same values each time."""

    def gradients(self, x: Array, through_z: bool = False) -> list[Parameters]:
        """For each parameter that q reaches, a gradient, and then for those that log p does."""

    def edges(self, z: list[Array], parameters: Parameters) -> list[Array]:
        """Where each latent's support ends, given the earlier ones in z. Finite values count."""

    def transforms(self, parameters: Parameters) -> list[Change]:
        """Those of q that keep the number of units."""

    def disagreements(self, parameters: Parameters) -> list[str]:
        """The parameters whose gradient we would get wrong, if we gave the model those values."""

    def normalisers(self) -> list[str]:
        """The layers that use the batch's statistics."""

    def complaint(self, x: Array, z: list[Any]) -> str:
        """What the distributions' own validation objects to, if anything."""

    def first_nan(self, x: Array) -> str:
        """A sentence on the user's line that first makes a NaN, or a NaN gradient. May be empty."""

    def covers(self) -> bool:
        """Whether the model has no density just beyond each edge of q's support."""

    def loss_of(self, loss: Callable[[], Any]) -> Loss:
        """`loss` runs on the user's own model, and not on our copy."""

    def usual_prior(self) -> Any:
        """As p_z would give it: standard normal, or even over the classes of a discrete latent."""

    def knowing(self, traits: Traits) -> "Inspector":
        """The same, with an adapter that heeds how it treats its rows. It adds the other traits."""

"""Default seeds for calls without a `seed` argument."""

import operator
import random
from typing import SupportsIndex, cast

_seed_generator: random.Random = random.SystemRandom()


def set_seed(seed: int | None) -> None:
    """Seed every later call that has no ``seed`` argument, as R's ``set.seed`` does.

    Parameters
    ----------
    seed : int or None
        Any integer. ``None`` restores non-reproducible seeds from the operating system.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.set_seed(19)
    >>> first = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
    >>> irf.set_seed(19)
    >>> irf.imbalanced("status ~ .", irf.load_breast(), ntree=50).seed == first.seed
    True
    >>> irf.set_seed(None)
    """
    global _seed_generator
    # Seeded with a string, because Random ignores the sign of an integer.
    text = None if seed is None else str(resolve_seed(seed))
    _seed_generator = random.SystemRandom() if text is None else random.Random(text)


def resolve_seed(seed: object) -> int:
    """Return `seed` as an int, or draw the next default seed if it is None."""
    if seed is None:
        return _seed_generator.getrandbits(48)
    if isinstance(seed, float) and seed.is_integer():
        return int(seed)
    try:
        return operator.index(cast(SupportsIndex, seed))
    except TypeError:
        raise TypeError(f"seed must be an integer, not {seed!r}.") from None

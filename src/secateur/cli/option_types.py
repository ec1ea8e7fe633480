"""Annotated types for command options. Cyclopts validates their ranges while parsing."""

import math
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number


def _validate_jobs(_type: type, n_jobs: int) -> None:
    if n_jobs == 0:
        raise ValueError("Must be >= 1, or -1 for all cores.")


Repeated = Annotated[tuple[str, ...], Parameter(consume_multiple=False)]
PositiveInt = Annotated[int, Parameter(validator=Number(gte=1))]
NonNegativeInt = Annotated[int, Parameter(validator=Number(gte=0))]
PositiveFloat = Annotated[float, Parameter(validator=Number(gt=0, lt=math.inf))]
NonNegativeFloat = Annotated[float, Parameter(validator=Number(gte=0, lt=math.inf))]
Fraction = Annotated[float, Parameter(validator=Number(gte=0, lt=1))]
Seed = Annotated[int, Parameter(validator=Number(gte=0, lt=2**32))]  # NumPy's RandomState range
Jobs = Annotated[int, Parameter(validator=_validate_jobs)]

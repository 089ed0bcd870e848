"""Products that are SiLU or GELU, for which the CPU's kernels have shorter formulas."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jaxpool._fusion.terms import Term

_CUBIC = 0.044715


class _Product(NamedTuple):
    number: float
    factors: list[Term]

    def is_power(self, number: float, x: Term, power: int = 1) -> bool:
        return self.factors == [x] * power and math.isclose(self.number, number, rel_tol=2e-7)


def named(term: Term, is_private: Callable[[Term], bool]) -> tuple[str, Term] | None:
    """Its name and its argument. Terms that are not private to it have to be computed anyway."""

    def product(*terms: Term) -> _Product:
        number, factors, left = 1.0, list[Term](), list(terms)
        while left:
            if (each := left.pop()).operation == "constant":
                number *= each.number
            elif each.operation in ("mul", "neg") and is_private(each):
                number *= -1 if each.operation == "neg" else 1
                left += each.arguments
            else:
                factors.append(each)
        return _Product(number, factors)

    def inside(name: str, *terms: Term) -> _Product:
        """The argument of the function `name`, if the one term is that."""
        fits = [t.operation for t in terms] == [name] and is_private(terms[0])
        return product(*terms[0].arguments) if fits else _Product(0, [])

    def is_the_cubic(argument: _Product, x: Term) -> bool:
        if [t.operation for t in argument.factors] != ["mul add"]:
            return False
        (cubic,) = argument.factors
        *scaled, linear = cubic.arguments
        outer = argument.is_power(math.sqrt(2 / math.pi), cubic) and is_private(cubic)
        return outer and linear is x and product(*scaled).is_power(_CUBIC, x, 3)

    number, factors = product(*term.arguments) if term.operation == "mul" else (0, [])
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if number == 1 and inside("logistic", gate).is_power(1, x):
            return "silu", x
        terms = gate.arguments if gate.operation == "add" and is_private(gate) else ()
        beside_one = [t for t in terms if (t.operation, t.number) != ("constant", 1)]
        if number == 0.5 and (
            inside("erfc", gate).is_power(-math.sqrt(0.5), x)
            or inside("erf", *beside_one).is_power(math.sqrt(0.5), x)
        ):
            return "gelu", x
        if number == 0.5 and is_the_cubic(inside("tanh", *beside_one), x):
            return "gelu by tanh", x
    return None

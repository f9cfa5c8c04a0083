"""A parameter that takes an int or a float gets the one that the user wrote."""

import pytest

from abstain.config.arguments import Signature


class Limits:
    def __init__(self, float_first: float | int | None = None, rate: float = 0.5):
        pass


@pytest.mark.parametrize(("given", "kind"), [(1, int), ("1", int), (1.0, float), ("1.0", float)])
def test_the_order_of_a_union_does_not_change_a_number(given, kind):
    signature = Signature(Limits, "limits")
    arguments = {"float_first": given, "rate": given}
    for values in (signature.check(arguments), signature.instantiate(arguments)):
        assert type(values["float_first"]) is kind
        assert type(values["rate"]) is float

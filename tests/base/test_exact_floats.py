import copy
import math
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from support.json_values import exactly, numbers

from fanfold.base.exact_floats import ExactFloat, dump_json, read_float
from fanfold.base.located_yaml import read_yaml_data

AMOUNT = "12345678901234567.89"


@given(numbers)
def test_a_number_is_written_with_the_value_that_it_was_read_with(text):
    number = read_float(text)
    assert number == float(text)
    assert exactly(repr(number)) == exactly(dump_json(number)) == Decimal(text)


@pytest.mark.parametrize("text", ["19.99", "0.30000000000000004", "1.50000000000000000000", "0e-999", "1E22", "inf"])
def test_a_number_that_a_float_holds_is_a_plain_float(text):
    assert type(read_float(text)) is float


@pytest.mark.parametrize(
    ("text", "written"),
    [("+.12345678901234567891", "0.12345678901234567891"), (" 0012345678901234567. ", "12345678901234567")],
)
def test_text_that_is_not_json_is_written_as_json(text, written):
    assert repr(read_float(text)) == written


def test_it_keeps_its_digits_until_it_is_computed_with():
    number = read_float(AMOUNT)
    kept = [copy.deepcopy(number), pickle.loads(pickle.dumps(number)), abs(-number)]
    assert [str(each) for each in kept] == [f"{number}", f"{number:.2f}", repr(number)] == [AMOUNT] * 3
    assert (int(number), math.floor(number), math.ceil(number)) == (12345678901234567,) * 2 + (12345678901234568,)
    assert type(number + 1) is float and number + 1 == float(AMOUNT) + 1


def test_numbers_that_round_to_one_float_stay_distinct():
    low, high = read_float("12345678901234567.88"), read_float(AMOUNT)
    assert low < high and low != high and high == ExactFloat(AMOUNT + "0") and len({low, high}) == 2
    assert {read_float("9007199254740993.0")} == {9007199254740993}


def test_yaml_keeps_digits():
    found = read_yaml_data("[12_345_678_901_234_567.89, 1e400, .inf, 2.5]")
    assert list(map(repr, found)) == [AMOUNT, "1e400", "inf", "2.5"]

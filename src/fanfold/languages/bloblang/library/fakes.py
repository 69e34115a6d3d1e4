"""The function `fake`, which makes up data with Faker, in the forms that Bento gives."""

from __future__ import annotations

import time
from _thread import allocate_lock
from collections.abc import Callable
from functools import cache
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import random
from fanfold.functions import randomness
from fanfold.functions.timestamps import MONTHS, WEEKDAYS
from fanfold.languages.bloblang.parameters import as_string, converts, function

FakeName = str

_LATEST_SECOND = 1_700_000_000
"""Times come before this, and not before now, so that a seed always gives the same one."""
_CENTURIES = [tens + units for tens in ("", "X", "XX") for units in ",I,II,III,IV,V,VI,VII,VIII,IX".split(",")][1:22]  # noqa: SIM905
_CARDS = ("VISA", "MasterCard", "American Express", "Discover", "JCB", "Diners Club")
_faker_in_use = allocate_lock()


def _written_time(layout: str) -> Callable[[Any], str]:
    return lambda faker: time.strftime(layout, time.gmtime(faker.random.randrange(_LATEST_SECOND)))


def _any_of(choices: Any) -> Callable[[Any], Any]:
    return lambda faker: faker.random.choice(choices)


def _jwt(faker: Any) -> str:
    import jwt

    return jwt.encode({"sub": faker.user_name()}, faker.random.randbytes(32).hex())


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "": lambda faker: faker.lexify("?" * 25),
    "latitude": lambda faker: round(faker.random.uniform(-90, 90), 6),
    "longitude": lambda faker: round(faker.random.uniform(-180, 180), 6),
    "unix_time": _any_of(range(_LATEST_SECOND)),
    "date": _written_time("%Y-%m-%d"),
    "time_string": _written_time("%H:%M:%S"),
    "month_name": _any_of(MONTHS),
    "year_string": _written_time("%Y"),
    "day_of_week": _any_of(WEEKDAYS),
    "day_of_month": lambda faker: str(faker.random.randint(1, 31)),
    "timestamp": _written_time("%Y-%m-%d %H:%M:%S"),
    "century": _any_of(_CENTURIES),
    "timezone": lambda faker: faker.timezone(),
    "time_period": _any_of(("AM", "PM")),
    "email": lambda faker: f"{faker.user_name()}{faker.lexify('.????').lower()}@{faker.safe_domain_name()}",
    "mac_address": lambda faker: faker.mac_address(),
    "domain_name": lambda faker: faker.domain_name(),
    "url": lambda faker: faker.url(),
    "username": lambda faker: faker.user_name(),
    "ipv4": lambda faker: ".".join(map(str, faker.random.randbytes(4))),
    "ipv6": lambda faker: faker.ipv6(),
    "password": lambda faker: faker.lexify("?" * 50),
    "jwt": _jwt,
    "word": lambda faker: faker.word(),
    "sentence": lambda faker: faker.sentence(),
    "paragraph": lambda faker: faker.paragraph(),
    "cc_type": _any_of(_CARDS),
    "cc_number": lambda faker: faker.credit_card_number(),
    "currency": lambda faker: faker.currency_code(),
    "amount_with_currency": lambda faker: f"{faker.currency_code()} {faker.random.randrange(10**7) / 100:f}",
    "title_male": lambda faker: faker.prefix_male(),
    "title_female": lambda faker: faker.prefix_female(),
    "first_name": lambda faker: faker.first_name(),
    "first_name_male": lambda faker: faker.first_name_male(),
    "first_name_female": lambda faker: faker.first_name_female(),
    "last_name": lambda faker: faker.last_name(),
    "name": lambda faker: faker.name(),
    "gender": _any_of(("Male", "Female", "Prefer to skip")),
    "chinese_first_name": lambda faker: faker.first_name(),
    "chinese_last_name": lambda faker: faker.last_name(),
    "chinese_name": lambda faker: faker.name(),
    "phone_number": lambda faker: faker.numerify("%##-###-####"),
    "toll_free_phone_number": lambda faker: faker.numerify("(888) ###-####"),
    "e164_phone_number": lambda faker: faker.numerify("+%##########"),
    "uuid_hyphenated": lambda _: randomness.uuid4(),
    "uuid_digit": lambda _: randomness.uuid4().replace("-", ""),
}
_NAMES = ", ".join(f"`{name}`" for name in _MAKERS if name)


@cache
def _faker(locale: str) -> Any:
    from faker import Factory

    return Factory.create(locale, use_weighting=False)


@converts("FakeName")
def as_fake_name(value: Any, what: str) -> FakeName:
    if (name := as_string(value, what).lower()) not in _MAKERS:
        raise ItemError(f"invalid faker function: {value}; use one of {_NAMES}")
    return name


@function(
    "fake",
    Example('fake("email").contains("@")', True),
    impure=True,
    doc=f"A made-up value: {_NAMES}, or with no name some letters.",
)
@random
def fake(function: FakeName = "") -> Any:
    with _faker_in_use:
        faker = _faker("zh_CN" if function.startswith("chinese") else "en_US")
        return _MAKERS[function](faker.seed_instance(randomness.random_bits(64)))

"""Numbers, dates and categories as people type them."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixmatch_jax.data.tables.values import coding_of, problems_in, value_of


def read(*cells):
    coding = coding_of(cells)
    assert not list(problems_in(cells, coding))
    return [value_of(cell, coding) for cell in cells]


@pytest.mark.parametrize(
    "column",
    [
        {"1.299,00": 1299, "$12": 12, "": None, "1.299": 1299, "0,5 €": 0.5, "12,-": 12},
        {"1,299.50": 1299.5, "1,299": 1299, "1.299": 1.299, "(12)": -12, "−.5": -0.5, "N/A": None},
        {"1 299,5": 1299.5, "1\u202f000": 1000, "1'299.5": 1299.5, "１２": 12, "-$3": -3},
        {"Rs. 1,29,999": 129999, "USD 5": 5, "1.2E+03": 1200, "'-4": -4, "007": 7, "3.5-": -3.5},
        {"12%": 0.12, "0.125": 0.125},
        {"12 kg": 12, "3,5KG": 3.5, "4": 4, "ask us": None},
        {"$999": 999, "$1,299": 1299},
        {"1 day": 1, "2 days": 2},
    ],
)
def test_numbers(column):
    assert read(*column) == list(column.values())


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_any_locales_prices(cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    assert read(*cells) == [each / 100 for each in cents]


@pytest.mark.parametrize(
    "cells",
    [
        ("2026-03-04", "2026-12-31T23:59:00Z"),
        ("04/03/2026", "31/12/2026 10:00"),
        ("3/4/26", "12/31/26 1:00 PM"),
        ("4.3.2026", "2026/12/31"),
        ("4 March 2026", "Dec 31st, 2026"),
        ("04-Mar-26", "31-12-2026"),
        ("03.04.2026", "12.31.2026"),
        ("Wed, 4 Mar 2026", "2026.12.31"),
    ],
)
def test_dates(cells):
    assert read(*cells) == [datetime.date(2026, *day).toordinal() for day in ((3, 4), (12, 31))]


@pytest.mark.parametrize(
    ("learned", "later", "cause"),
    [
        (None, ["1,299", "12"], "two ways"),
        (None, ["1.299", "12"], "two ways"),
        (None, ["1.299", "1,5", "1.5"], "two ways"),
        (None, ["03/04/2026", "05/06/2026"], "two ways"),
        (["1,5", "2"], ["1.299", "1.5"], "two ways"),  # the later table has another locale
        (None, ["1.299", "2.499"], "two ways"),
        (None, ["24-03-15", "25-01-31"], "two ways"),
        (None, ["950", "1.2k"], "another unit"),
        (["12%", "50%"], ["12"], "another unit"),
        (["12", "50"], ["12%"], "another unit"),
        (["1", "2"], ["cheap"], "holds numbers"),
        (["1 kg", "2 kg"], ["500 g"], "another unit"),
        (["2026-01-02"], ["46024"], "holds dates"),
    ],
)
def test_what_could_be_misread_is_refused(learned, later, cause):
    [(place, found)] = list(problems_in(later, coding_of(learned or later)))[:1]
    assert place == 0 and cause in found


def test_categories_ignore_case_and_spacing_and_need_two_rows():
    coding = coding_of(["Acme. ", "ＡCME", "2XL", "2xl", "3G", "", "-"])
    assert (coding.kind, coding.words) == ("category", ("2xl", "acme"))

"""Reading cells as numbers, in SQL, without guessing what a point or a comma means."""

import re

from mmot.tables._database import literal
from mmot.tables._layout import Format
from mmot.tables._text import MISSING_NUMBERS, tidy

_SPACES = " \t\u00a0\u202f\u2009"
_MARKS = {" ": f"[{_SPACES}]", "'": "['\u2019]", ".": r"\.", ",": ","}


def _trimmed(cell: str) -> str:
    return f"trim(replace({cell}, '\u2212', '-'), {literal(_SPACES)})"


def _grouped(thousands: str, decimal: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}({_MARKS[thousands]}\d{{3}})+({_MARKS[decimal]}\d*)?"


def plain_number_sql(text: str, form: Format) -> str:
    """`text` as a DOUBLE if it has the usual spelling, else NULL."""
    if form.decimal == ",":
        text = f"CASE WHEN NOT contains({text}, '.') THEN replace({text}, ',', '.') END"
    return f"TRY_CAST({text} AS DOUBLE)"


def number_sql(cell: str, form: Format) -> str:
    """Like `plain_number_sql`, with typeset spaces and signs and thousands. Far slower."""
    text = _trimmed(cell)
    if form.thousands:
        pattern = literal(_grouped(form.thousands, form.decimal or "."))
        bare = f"regexp_replace({text}, {literal(_MARKS[form.thousands])}, '', 'g')"
        text = f"CASE WHEN regexp_full_match({text}, {pattern}) THEN {bare} ELSE {text} END"
    return plain_number_sql(text, form)


def missing_sql(cell: str) -> str:
    words = ", ".join(map(literal, MISSING_NUMBERS))
    return f"coalesce(lower({_trimmed(cell)}) IN ({words}), true)"


def thousands_point_sql(cell: str) -> str:
    """Whether the text `cell` reads as well with its point between thousands, as 1.234 does."""
    return rf"regexp_full_match({_trimmed(cell)}, '[-+]?[1-9]\d{{0,2}}\.\d{{3}}')"


def advice(text: str, form: Format) -> str:
    """The options under which `text` would be a number, as the end of a message."""
    text = tidy(text).replace("\u2212", "-")
    readings = [
        f"--decimal '{decimal}'"
        for decimal in ",."
        if re.fullmatch(rf"[-+]?\d*{_MARKS[decimal]}\d+([eE][-+]?\d+)?", text)
    ]
    for decimal, marks in ((".", ", '"), (",", ". '")):
        for mark in marks:
            if re.fullmatch(_grouped(mark, decimal), text):
                option = f"--thousands {mark!r}"
                if decimal == "," and (mark == "." or "," in text or form.decimal == ","):
                    option = f"--decimal ',' {option}"
                readings.append(option)
    if readings:
        return "; give " + " or ".join(dict.fromkeys(readings))
    for mark in "; ":
        if re.fullmatch(rf"[-+\d.,eE]+({mark}[-+\d.,eE]+)+", text):
            return f"; if it is several numbers, give --delimiter {mark!r}"
    return "" if text.isascii() or not re.search(r"\d", text) else "; use only plain ASCII digits"

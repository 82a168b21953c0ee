"""Finding the table among notes, extra headers and totals; and losing no row of data to that."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widemargin.tables.reading import delimited, source

HEADER = "site,crop,mass,plants\n"
ROWS = [(f"plot {i}", ["oat", "rye"][i % 2], 20.25 + 3.5 * (i % 7), 11 + i % 5) for i in range(16)]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
EXPECTED = dict(zip(HEADER.strip().split(","), map(list, zip(*ROWS, strict=True)), strict=True))
MASS, PLANTS = sum(EXPECTED["mass"]), sum(EXPECTED["plants"])

AROUND_THE_HEADER = {
    "notes in cells": ("Harvest,,,\nweighed,by,,hand\nfinal,,,\n", ""),
    "a full note, set apart": ("weighed,by,the,farmer\n\n", ""),
    "a full note, then a title": ("weighed,by,the,farmer\nAutumn,,,\n", ""),
    "a note with values": ("Weighed,on,2024-09-30,twice\n", ""),
    "a note of values": ("Run,B,7.5,12\n", ""),
    "a longer note": ("LOG5,station,two,model,ninety,firmware\n", ""),
    "prose with commas": ("Oats, rye, and more\nBy us, for you\n", ""),
    "a long preamble": ("".join(f"# remark {i}, in brief\n" for i in range(120)), ""),
    "settings": ("Gain,5\nOffset,2\n", ""),
    "units and methods": ("", ",,kg,count\n,,mean,sum\n"),
    "wording and keys": ("", "Where?,What grew?,How heavy?,How many?\nq_1,q_2,q_3,q_4\n"),
    "wording like the names": ("", "Which site?,crop,mass,How many?\n"),
    "types": ("", "string,string,float,int\n"),
    "roles": ("", "string,discrete,continuous,continuous\n,class,,\n"),
    "numbered columns": ("", "(1),(2),(3),(4)\n"),
    "a comment with as many fields": ("# oats,rye,barley,wheat\n", ""),
    "a rule": ("", "---,---,---,---\n"),
    "both sides": ("Where,Where,What,What\n", "name,kind,kg,count\n\n"),
}


@pytest.mark.parametrize("way", AROUND_THE_HEADER)
def test_rows_around_the_header_are_passed_over(read, way):
    above, below = AROUND_THE_HEADER[way]
    assert read(above + HEADER + below + BODY) == EXPECTED


def test_settings_that_resemble_data_end_at_a_blank_line(read):
    body = "".join(f"s{i},{i * i}\n" for i in range(9))
    assert list(read("Gain,5\nOffset,2\n\nsample,volts\n" + body)) == ["sample", "volts"]


def test_extra_headers_above_nothing_but_text(read):
    body = "".join(f"{'ab'[i % 2]},{'cde'[i % 3]},{'fg'[i % 4 > 0]}\n" for i in range(30))
    found = read("Q1,Q2,Q3\nWhy?,When?,Where?\n" + body)
    assert (list(found), len(found["Q1"])) == (["Q1", "Q2", "Q3"], 30)


@pytest.mark.parametrize(("first", "number"), [("purple,huge,star,maybe", ""), ("a,b,c,NA", "1")])
def test_a_first_row_of_rare_categories_is_data(read, first, number):
    body = "".join(f"{'rg'[i % 2]},{'sml'[i % 3]},x,{number or 'y'}\n" for i in range(30))
    assert len(read(f"hue,size,shape,v\n{first}\n{body}")["v"]) == 31


@pytest.mark.parametrize("names", ["400,410,420,class", "0.3,0.2,0.1,class", "400,410,420,430"])
def test_wavelengths_can_name_columns(read, names):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 4)).round(2))
    frame[3] = ["x", "y"] * 15 if "class" in names else frame[3]
    assert list(read(frame.to_csv(index=False, header=names.split(",")))) == names.split(",")


def test_the_header_row_can_be_given(read):
    text = "weighed,by,the,farmer\n" + HEADER + BODY
    assert read(text, header_row=2) == EXPECTED
    assert read("1,2\n3,4\n5,6\n", header_row=2) == {"3": [5], "4": [6]}
    with pytest.raises(ValueError, match="no rows from line 99 on"):
        read(text, header_row=99)


@pytest.mark.parametrize("slip", ["plot 99,oat,heavy,many", "plot 99,,2O.5,"])
def test_a_slip_in_the_first_row_is_refused_and_not_passed_over(read, slip):
    with pytest.raises(ValueError, match="line 2, column 'mass'"):
        read(f"{HEADER}{slip}\n{BODY}")


@pytest.mark.parametrize("names", ["land,1990,2000", "land,kind,2001,2002,2003"])
def test_years_can_name_columns(read, names):
    width = names.count(",") - ("kind" in names)
    rows = [
        f"L{i},{'a,' * ('kind' in names)}{','.join(map(str, range(i, i + width)))}"
        for i in range(5)
    ]
    assert list(read("\n".join([names, *rows]))) == names.split(",")


@pytest.mark.parametrize("labels", [["oak", "ash"], [0, 1], [3, 2, 1, 4, 6, 5]])
def test_the_column_without_a_name_is_the_first(read, labels):
    rows = [(labels[i % len(labels)], 1.5 + i, 7.25 - i) for i in range(6)]
    found = read("a,b\n" + "".join(f"{x},{a},{b}\n" for x, a, b in rows))
    assert [*zip(found["column 1"], found["a"], found["b"], strict=True)] == rows


def test_a_missing_name_that_may_be_the_last_is_refused(read):
    text = "a,b\n1.5,2.5,oak\n2.5,1.5,ash\n0.5,1.5,oak\n"
    with pytest.raises(ValueError, match=r"3 fields, but the header 2 name.*--header-row"):
        read(text)
    assert read(text, header_row=1)["a"] == [2.5, 1.5, 1.5]


@pytest.mark.parametrize(
    "pattern",
    ['{:<7}{}  {:<4}\t"{}"', '{}\t\t{}\t{}\t"{}"', '  {} \t{}\t {}  "{}" ', '{}\t{} {}\t"{}"'],
)
def test_runs_of_spaces_and_tabs(read, pattern):
    rows = [(1.25 + i, i % 3, 100 + 7 * i, f"type {i % 2}") for i in range(8)]
    lines = [pattern.format(*row) for row in rows]
    lines[5] = lines[5].replace("\t\t", "\t")
    assert [*zip(*read("\n".join(lines)).values(), strict=True)] == rows


@pytest.mark.parametrize(
    ("header", "row", "last"),
    [("n;name", '1;Lee, Ann "Annie"', "From us, to you"), ("n,tags", "1,red;big", "")],
)
def test_another_separator_within_every_row_does_not_mislead(read, header, row, last):
    assert read("\n".join([header, *[row] * 40, last]))["n"] == [1] * 40


@pytest.mark.parametrize("cell", ["room 5", "1 234", "2024-01-31 10:00", "12 kg"])
def test_spaces_within_the_cells_of_a_tabbed_file_divide_nothing(read, cell):
    assert len(read(f"{cell}\t1.5\n" * 2 + f"{cell}\t2.5\n")) == 2


@pytest.mark.parametrize(
    "footer",
    [
        f"Razem,,{MASS},{PLANTS}\n",
        f",,{MASS},\n",
        f"Итог,все,{MASS},{PLANTS}\n",
        f"Yhteensä,,{MASS:.0f},{PLANTS / 16:.1f}\n",
        f",,,\n총계,,{MASS},{PLANTS}\n평균,,{MASS / 16},{PLANTS / 16}\n최대,,41.25,15\n,,,\n",
        f"Moyenne,,{MASS / 16:.3f},{PLANTS / 16:.3f}\n",
        f"Summa,-,{MASS},{PLANTS}\nMedel,-,{MASS / 16:.2f},{PLANTS / 16:.2f}\n",
        f"Count,16,16,16\nToplam,,{MASS},{PLANTS}\nMedian,,29,13\n",
        "Std,,7.42,1.5\nMedian,,29,13\n",
        "Total,,9000,4000\n",
        f"Suma,,{MASS},{PLANTS}\n\nFuente: la granja\nPesos en kg, sin tara\n",
    ],
)
def test_totals_are_known_by_their_sums(read, footer):
    assert read(HEADER + BODY + footer) == EXPECTED


def test_a_total_above_the_rows_or_labelled_among_numbers(read):
    assert read(f"{HEADER}Világ,,{MASS},{PLANTS}\n{BODY}") == EXPECTED
    assert read("n,x\n1,2.5\n2,4.25\n3,1.5\nÖsszesen,8.25\n") == {
        "n": [1, 2, 3],
        "x": [2.5, 4.25, 1.5],
    }


@pytest.mark.parametrize("above", [False, True])
def test_subtotals(read, above):
    lines, text = BODY.splitlines(keepends=True), HEADER
    for start, end in ((0, 5), (5, 6), (6, 16)):
        sums = (sum(EXPECTED[name][start:end]) for name in ("mass", "plants"))
        parts = ["".join(lines[start:end]), "Zwischensumme,,{},{}\n".format(*sums)]
        text += "".join(parts[::-1] if above else parts)
    assert read(text + f"Alles,,{MASS},{PLANTS}\n") == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "firm,sales\nShell,310.5\nBP,210.25\nEni,90.5\nTotal,180.75\n",
        "a,b\n1,1\n2,1\n3,2\n",
        "a,b\n100,x\n200,y\n300,x\n",
        "n,x\n" + "".join(f"{n},{2**n}\n" for n in range(25)),
        "n,x\n0,1\n" + "".join(f"{n},{2**n}\n" for n in range(25)),
        "c,od\n" + "".join(f"{1000 / 2**n},{2 / 2**n + 0.05:.3f}\n" for n in range(12)),
        "kind,v\n" + "".join(f"order,{v}\n" for v in (20, 35, 10, 15, 40, 25, 30)) + "paid,176\n",
        "kind,v\n" + "".join(f"buy,{v}.25\nbuy,310.5\npay,{v + 310}.75\n" for v in range(90)),
        "kind,item,v,y\n"
        + "".join(
            f"buy,a,{v}.25,ok\nbuy,b,310.5,bad\npay,,{v + 310}.75,{['ok', 'bad'][v % 5 < 1]}\n"
            f"buy,a,9{v}.5,ok\nbuy,a,7.25,ok\npay,,{float(f'9{v}.5') + 7.25},bad\n"
            for v in range(20)
        ),
        "x,y\n1.5,a\n2.5,b\n1.7,a\n950.5,b\n",
    ],
)
def test_rows_that_only_resemble_totals_stay(read, text):
    assert len(next(iter(read(text).values()))) == text.count("\n") - 1


def test_a_row_like_the_one_before_is_no_subtotal(read):
    rows = [f"{100 + n / 4},{500 + n},{'x' * (n != 1)}\n" for n in range(200)]
    assert len(read("".join(["a,b,c\n", *rows, "24975,119900,\n"]))["a"]) == 200


def test_totals_can_be_kept(read):
    assert len(read(f"{HEADER}{BODY},,{MASS},{PLANTS}\n", all_rows=True)["mass"]) == 17


def test_random_tables_lose_no_row(read):
    random = np.random.default_rng(0)
    for draw in [random.poisson, random.pareto, random.normal] * 12:
        frame = pd.DataFrame(draw(1.0, size=random.integers([3, 1], [40, 6])).round(2))
        frame = frame.mask(random.random(frame.shape) < 0.05).add_prefix("x").assign(y="a")
        assert len(read(frame.to_csv(index=False))["y"]) == len(frame)


CELLS = st.sampled_from(
    ["1", "2.5", "2.500", "007", "-0", "1e3", "", " ", "NA", "True", "x", '"a,b"', '"a\nb"', '5"']
)


@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=4).map(",".join) | st.just(""), max_size=5),
    st.sampled_from([1, 30, 10_000]),
)
def test_pandas_and_the_csv_module_agree_wherever_blocks_end(read, monkeypatch, lines, size):
    text = "a,b,c\n" + "".join(f"{n},{n}.5,w{n % 2}\n" for n in range(3, 16)) + "\n".join(lines)
    monkeypatch.setattr("widemargin.tables.reading.layout._SAMPLE_ROWS", 12)
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_COLUMN", 0)

    def outcome():
        try:
            return read(text)
        except ValueError as error:
            return str(error).partition("column")[0]

    with monkeypatch.context() as patch:
        patch.setattr(source, "BLOCK_CHARACTERS", size)
        found = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(delimited.DelimitedText, "_read_grid", lambda *_: None)
        assert found == outcome()


def test_plain_rows_do_not_pass_through_python(read, monkeypatch):
    monkeypatch.setattr("widemargin.tables.reading.layout.TableLayout.from_rows", None)
    assert read("Harvest\n" + HEADER + BODY.replace("oat", '"o,at"'))["mass"] == EXPECTED["mass"]

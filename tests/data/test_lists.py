import pytest

from tests.support.files import workbook, zipped
from unlearnd.cli.rules import listed_values
from unlearnd.contracts.errors import UnlearndError
from unlearnd.data.lists import read_list

HEADERS = ["patient_nbr", "subject"]


@pytest.mark.parametrize(
    "content",
    [
        "007\n7\nJosé\n",
        '  007 \r\n\r\n"7"\r\nJosé\r\n7'.encode("utf-8-sig"),
        "007\r\n7\r\nJosé\r\n".encode("utf-16"),
        "007\r7\rJosé".encode("cp1252"),
        "# asked on Monday\n007\n7\nJosé",
        "007, 7, José",
        "007,\n7,\nJosé,\n",
        '["007", 7, "José"]',
        "Patient Nbr\n007\n7\nJosé\n",
        ",subject\n0,007\n1,7\n2,José\n",
        'Requests\n\nname;patient_nbr\n"Roe; J";007\nb, c;7\nd;\ne;José\n;\n',
        "name|subject\na|007\nb|7\nc|José\n",
        "Sorted by,subject\nname,subject,city\na,007,x\nb,7,y\nc,José,z\n",
        "Customer\n007\n7\nJosé\n",
        "Erasures of May\n\nKunden-Nr.\n007\n7\nJosé\n",
        "007, 7,\nJosé\n",
        "Case ID\n007; 7\nJosé\n",
        "\tsubject\n0\t007\n1\t7\n2\tJosé\n",
        "subject,n\n007,1\nsubject,n\n7,2\nJosé,3\n",
        pytest.param(workbook(s=[["007"], [7], ["José"]]), id="xlsx"),
        pytest.param(
            workbook(s=[[], [None, "Customer"], [None, "007"], [None, 7], [None, "José"]]),
            id="xlsx, headed",
        ),
        pytest.param(
            workbook(
                a=[["Notes"]], b=[["n", "subject"], [1, "007"]], c=[["subject"], [7], ["José"]]
            ),
            id="xlsx, in two sheets",
        ),
        'subject,note\n007,"a \\"b, c\\""\n7,\nJosé,\n',
    ],
)
def test_a_list_is_read_however_it_was_saved(content):
    content = content.encode() if isinstance(content, str) else content
    assert listed_values(content, HEADERS, "f") == ["007", "7", "José"]


@pytest.mark.parametrize(
    ("text", "values", "warning"),
    [
        ("Müller, Jörg", ["Müller, Jörg"], "one name"),
        (
            "Müller, Jörg\nde la cruz, ana\nCher",
            ["Müller, Jörg", "de la cruz, ana", "Cher"],
            "one name",
        ),
        ("subject\nRoe, J\nKing, M, Jr.", ["Roe, J", "King, M, Jr."], None),
        ("Customer\nMüller, Jörg\nRoe, J", ["Müller, Jörg", "Roe, J"], "'Customer'"),
        ("Name, Vorname\nMüller, Jörg", ["Müller, Jörg"], "'Name, Vorname'"),
        ('"Roe, J", "Doe, J"\n"Poe, E"', ["Roe, J", "Doe, J", "Poe, E"], None),
        ("alice, bob\ncarol, dave", ["alice", "bob", "carol", "dave"], None),
        ("p8, p9, nobody\np10, p11", ["p8", "p9", "nobody", "p10", "p11"], None),
        ("1001,1002,1003\n1004,1005", ["1001", "1002", "1003", "1004", "1005"], None),
        ("p1,p2\np3,p4", ["p1", "p2", "p3", "p4"], "Every cell"),
        ("a@x.example, b@x.example\nc@x.example", [f"{n}@x.example" for n in "abc"], None),
        ("Betroffene\n11\n12\n13", ["11", "12", "13"], "'Betroffene'"),
        ("Ann Roe\nCustomer\nJo Doe", ["Ann Roe", "Jo Doe"], "'Customer'"),
        ("Ann Roe\nCher\n11\nJo 2\n13", ["Ann Roe", "Cher", "11", "Jo 2", "13"], None),
        ("Astrid\nDavid\nNo", ["Astrid", "David", "No"], None),
        ("nobody\np1\np2\np3", ["nobody", "p1", "p2", "p3"], None),
        ("Customer", ["Customer"], None),
    ],
)
def test_commas_and_headers_are_told_apart_and_each_guess_is_announced(text, values, warning):
    found = read_list(text.encode(), HEADERS, "f")
    assert found.values == values
    assert warning in " ".join(found.warnings) if warning else found.warnings == []


@pytest.mark.parametrize(
    "content",
    [
        b"Ticket,Customer\n7,p1\n9,p2\n",
        b"subject;patient_nbr;Customer\n1;2;p1\n3;4;p2\n",
        workbook(s=[["Ticket", "Customer"], [7, "p1"], [9, "p2"]]),
        workbook(a=[["Notes"]], b=[["Customer"], ["p1"], ["p2"]]),
    ],
    ids=range(4),
)
def test_a_refusal_points_to_the_column_where_that_is_the_fix(content):
    for column in (None, "Client"):
        with pytest.raises(UnlearndError, match="`column`") as refused:
            read_list(content, HEADERS, "f", column)
        assert refused.value.fields == ["column"]
    assert read_list(content, HEADERS, "f", "customer").values == ["p1", "p2"]


def test_blanks_and_bars_do_not_split_an_id():
    assert listed_values(b"auth0|1\nsubject 2\n", HEADERS, "f") == ["auth0|1", "subject 2"]


def test_one_long_line_of_values_is_read():
    values = list(map(str, range(40_000)))
    assert listed_values(",".join(values).encode(), HEADERS, "f") == values


def test_no_value_is_taken_for_a_title():
    assert listed_values(b"1\nsubject\n2\n", HEADERS, "f") == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n \n", "lists nothing"),
        (b"a,1\nb,2\n", "none is headed 'patient_nbr', 'subject'"),
        (b"subject,patient_nbr\n1,2\n", "Keep the one"),
        (b"subject\n1003,0\n1004\n", "more cells than its header"),
        (b"2291,8222\n2292,7315\n", "Keep only the column"),
        (b"DSR-7,P1\nDSR-9,P2\n", "Keep only the column"),
        (b"17, 8222\n31, 7315\n", "Keep only the column"),
        (b"Roe,Berlin\nDoe,Paris\n", "Keep only the column"),
        (b"p1\tp2\np3\tp4\n", "Keep only the column"),
        (b"Roe, Jane\nAnn, Bob, Cy\n", "may be one name"),
        (b'[{"subject": 1}]', "only texts and numbers"),
        (zipped({"list.csv": "7"}), "no xlsx file"),
        (workbook(s=[[1]])[:-40], "damaged"),
        (workbook(s=[[1], *[[]] * 9000, {"ZZ": 2}]), "too many cells"),
        (workbook(s=[]), "lists nothing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_list_is_refused(content, cause):
    with pytest.raises(UnlearndError, match=cause):
        listed_values(content, HEADERS, "f")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("value", ["7", "José", "Núñez", "café", "£5", "+AOk-"])
def test_a_single_id_keeps_its_spelling_and_only_a_guess_is_announced(value, encoding, capsys):
    assert listed_values(value.encode(encoding), HEADERS, "f") == [value]
    guessed = encoding == "cp1252" and not value.isascii()
    assert ("read as cp1252" in capsys.readouterr().err) == guessed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"007\nJos\x81\n", "first at byte 8"),
        ("007\nJosé".encode("utf-16")[:-1], "in UTF-8|as UTF-8"),
        ("José\nZoë\n".encode() + "Renée\n".encode("cp1252"), "is UTF-8, but line 3 is not"),
        ("007\nJosé\n".encode("utf-16-le"), "not a text file"),
    ],
    ids=["undefined byte", "cut short", "two encodings", "no byte-order mark"],
)
def test_no_character_of_an_id_is_replaced(content, cause):
    with pytest.raises(UnlearndError, match=cause):
        listed_values(content, HEADERS, "f")

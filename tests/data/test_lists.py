import pytest

from tests.support.files import workbook
from unlearnd.cli.rules import listed_values
from unlearnd.contracts.errors import UnlearndError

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
        'subject,note\n007,"a \\"b, c\\""\n7,\nJosé,\n',
    ],
)
def test_a_list_is_read_however_it_was_saved(content):
    content = content.encode() if isinstance(content, str) else content
    assert listed_values(content, HEADERS, "f") == ["007", "7", "José"]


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
        (b"subject\nRoe, J\n", "more cells than its header"),
        (b'[{"subject": 1}]', "only texts and numbers"),
        (workbook(s=[[1]]), "Save it as CSV"),
    ],
    ids=range(6),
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

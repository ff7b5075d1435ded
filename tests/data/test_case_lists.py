import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import find_cases
from tests.data.layouts import faults_in, found


@pytest.mark.parametrize(
    "text",
    [
        "case,t1,label\n007,s/é 1.nii,l.nii\n",
        "Case ; T1 ; Label;age\r\n\r\n;;;\r\n007 ; s\\é 1.nii ; l.nii;3,5\r\n",
        'sep=,\nMy study, 2024\n\n"label","CASE","T1w"\n"l.nii", "007","s/é 1.nii"',
        "case\tt1\tt2\tlabel\t\r007\ts/é 1.nii\t\tl.nii\t\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_case_lists_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    assert found(tmp_path, source="cases.csv") == {"007": {"T1": "s/é 1.nii", "label": "l.nii"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"case,t1\n1,a,b.nii", "line 2: has more cells"),
        (b"case,t1\n1,a.nii\n2,", "line 3: names no scan"),
        (b'case,t1\n1,"a.nii\n2,b.nii\n', "not closed"),
        (b"case,t1,T1\n1,a.nii,b.nii", "twice"),
        (b"id,file\n1,a.nii", "no header row"),
    ],
)
def test_ambiguous_case_lists_are_refused(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        find_cases(tmp_path / "cases.csv")


@pytest.mark.parametrize("name", ["€", "Müller", "O’Neil", "À", "Martí"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_one_accent_far_down_a_list_is_decoded(tmp_path, name, encoding):
    rows = "".join(f"{number},{'x' * 1000}\r\n" for number in range(250))
    (tmp_path / "cases.csv").write_bytes(f"case,t1\r\n{rows}{name},a.nii\r\n".encode(encoding))
    assert name in found(tmp_path, source="cases.csv")


def test_a_list_that_is_no_text_is_refused(tmp_path):
    (tmp_path / "cases.csv").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    with pytest.raises(Refusal, match=r"save it as CSV UTF-8|no header row"):
        find_cases(tmp_path / "cases.csv")


def test_a_repeated_or_unusable_id_fails_only_its_own_rows(tmp_path):
    (tmp_path / "cases.csv").write_text("case,t1\n1,a.nii\n1,b.nii\n../x,c.nii\n1~2,d.nii\n")
    errors = faults_in(tmp_path / "cases.csv")
    assert set(found(tmp_path, source="cases.csv")) - set(errors) == {"1~2"}
    assert "both case 1" in errors.pop("1")
    assert "both case 1" in errors.pop("1~3")
    [(stand_in, error)] = errors.items()
    assert "cannot be the start of a file name" in error
    assert "/" not in stand_in and not stand_in.startswith(".")


def test_rows_without_an_id_are_named_by_their_scan_or_its_subject(tmp_path):
    rows = [",scans/a_T1.nii", ",P1/MPRAGE/scan.nii", ",P2/anat/T1.nii", ",scan.nii", "x,b.nii"]
    (tmp_path / "cases.csv").write_text("\n".join(["case,t1", *rows]))
    cases = {case.id: case.id_is_given for case in find_cases(tmp_path / "cases.csv")}
    assert cases == {"a": False, "P1_MPRAGE_scan": False, "P2_anat": False, "scan": False, "x": True}


def test_a_row_has_only_the_files_that_are_read(tmp_path):
    (tmp_path / "cases.csv").write_text("case,pd,t1,label\na,p.nii,a.nii,l.nii\nb,b.nii,,\n")
    first, second = find_cases(tmp_path / "cases.csv", ["T1"], with_labels=False)
    assert first.files == [tmp_path / "a.nii"]
    with pytest.raises(Refusal, match="case b has no T1"):
        second.files_for(["T1"])

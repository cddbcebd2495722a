import pytest

from fabricmgr.domain.sheets import Column, SheetError, parse_guid, read_sheet, write_sheet

COLUMNS = [Column("host", ["host name"]), Column("tray"), Column("note", required=False)]


@pytest.mark.parametrize(
    "text",
    [
        "host,tray\nn1,1\nn2,2",
        "sep=;\r\nHost_Name;TRAY\r\nn1;1,0\r\nn2;02\r\n",
        "\ufeffRack plan, v2\n\n\ttray\thost\towner\n\t1\tn1\tme\n\t\t\t\n\t2\t n2\u00a0\t\n",
        'host|tray\r="n1"|\'1\r# spare|\rhost|tray\rn2|2.0\r',
        'host, tray, note\nn1, 1, "two\nlines"\n"n2", 2,,,\n',
    ],
)
def test_layout_does_not_matter(text):
    assert [(row["host"], row.integer("tray")) for row in read_sheet(text, COLUMNS)] == [("n1", 1), ("n2", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No header"),
        ("Title\nhost,slot\nn1,1", "line 2 has no column for 'tray'"),
        ("host,tray\n", "no rows"),
        ("host,tray,Host name\na,1,b", "'host' and 'Host name' both mean"),
        ("host,tray\nn1,1\n\n,2", "Line 4 has no 'host'"),
        ("host,tray\nn,1,1", "Line 2 has more cells"),
        ('host,tray,note\nn1,1,"oops\nn2,2,\n', "Line 2 opens a quote"),
        ("host,tray\nn1,1.000", "Line 2, tray: '1.000' is not a whole number"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(SheetError, match=message):
        [row.integer("tray") for row in read_sheet(text, COLUMNS)]


@pytest.mark.parametrize("text", ["0x02C90300A1E001", "0002c90300a1e001", "0002:c903:00a1:e001", "0X0002C90300A1E001"])
def test_guid_spellings(text):
    assert parse_guid(text) == "0x0002c90300a1e001"


@pytest.mark.parametrize("text", ["2E+14", "9,46123E+15", "200000000000021", "9461230300110020", "200,000,000,000,021"])
def test_a_guid_that_became_a_number_is_refused(text):
    with pytest.raises(ValueError, match="Format the column as text"):
        parse_guid(text)


def test_written_cells_cannot_run_and_read_back_unchanged():
    hosts = ["=SUM(A1)", "@x", "-1", "#2", "'quoted"]
    text = write_sheet([["host", "tray"], *([host, 1] for host in hosts)])
    assert all(line.startswith("'") for line in text.splitlines()[1:])
    assert [row["host"] for row in read_sheet(text, COLUMNS)] == hosts

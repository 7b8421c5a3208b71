"""Folders, litter and encodings among the files to import."""

import pytest

import harness
from support.trials import pairtrial, write

TABLE = "task,arm,resolved\ncafé,solo,yes\ncafé,équipe,no\n"
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \xff"


def test_a_folder_gives_its_result_files_and_names_what_it_leaves(tmp_path, caplog):
    litter = dict.fromkeys(["._a.csv", ".DS_Store", "~$book.xlsx"], APPLE_DOUBLE)
    files = {"a.csv": TABLE, "b.CSV": TABLE.replace("café", "tea"), "notes.md": "", "old/a.csv": TABLE}
    folder = write(tmp_path / "week 12", files | litter)

    report = harness.import_results(folder, tmp_path / "out")

    assert (report.name, len(report.runs)) == ("week 12", 4)
    assert "not read unless you name them: notes.md, old" in caplog.text
    assert len(harness.import_results([folder / "._a.csv", folder / "a.csv"], tmp_path / "named").runs) == 2
    with pytest.raises(harness.BadInput, match="holds a trial, which needs no import"):
        harness.import_results(tmp_path / "out", tmp_path / "again")
    with pytest.raises(harness.BadInput, match=r"holds no file that ends in \.csv.*not searched"):
        harness.import_results(tmp_path, tmp_path / "again")


def test_a_table_from_excel_is_refused_with_the_option_that_reads_it(tmp_path):
    write(tmp_path, {"excel.csv": TABLE.encode("cp1252"), "marked.csv": TABLE.encode("utf-8-sig")})
    with pytest.raises(harness.BadInput, match=r"line 2 is not UTF-8.*--encoding cp1252"):
        harness.import_results(tmp_path / "excel.csv", tmp_path / "out")
    with pytest.raises(harness.BadInput, match='"ansi!" is not known'):
        harness.import_results(tmp_path / "excel.csv", tmp_path / "out", encoding="ansi!")

    done = pairtrial("import", "excel.csv", "--out", "out", "--encoding", "cp1252", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    marked = harness.import_results(tmp_path / "marked.csv", tmp_path / "marked", encoding="cp1252")
    assert harness.load_report(tmp_path / "out").runs == marked.runs
    assert {run.task for run in marked.runs} == {"café"}

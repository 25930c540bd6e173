"""Tables of tokens and of numbers."""

import csv
import gzip
import logging

import numpy as np
import pandas as pd
import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data.formats import Document, rows, source
from emjax.data.formats.writing import Prediction
from tests.data.documents import filled

SERIES = "sequence,heat,light,label\na,1.5,2,on\na,,3,\nb,-2500.0,4,off\n"
NUMBERS = [[[1.5, 2], [None, 3]], [[-2500, 4]]]
WORDS = 'sequence,token,label\n1,NA,X\n1,",",\n1,007,X|Y\n2,"""",Y\n'


def numbers(data):
    return [np.ma.masked_invalid(each).tolist() for each in data.tokens()]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", SERIES, {}),
        ("a.CSV", "\ufeff" + SERIES.replace(",", ";").replace("\n", "\r\n"), {}),
        ("a.csv", SERIES.replace(",", ";").replace(".", ","), {"decimal": ","}),
        ("a.csv", SERIES.replace("1.5", '"1,5"').replace("2500.0", "2500"), {"decimal": ","}),
        ("a.csv", SERIES.replace(",", ":"), {"delimiter": ":"}),
        ("a.tsv", SERIES.replace(",", "\t"), {}),
        ("a.txt.gz", gzip.compress(SERIES.encode()), {"format": "csv"}),
        ("a.csv", SERIES.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", "Readings, March\nRoom 4,,,\n\n" + SERIES.replace(",", ", ").replace("\nb", "\n \n\nb") + ",,,", {}),
        ("a.csv", SERIES.replace("\nb", "\nsequence,heat,light,label\nb").replace(",,3,", ",NA,3,NA"), {}),
        ("a.csv", "Series ID,heat,light,State\na,1.5,2,on\nb,-2.5e3,4,off\na,nan,3,_\n", {}),
        ("a.csv", "seq,heat,light,tag\na,1.5,2,on\n,,3,\nb,-2500,4,off\n", {}),
        (
            "a.csv",
            ",id,time (s),at,seq,heat,light,label\n0,7,0,9:00,a,1.5,2,on\n1,8,1,9:01,a,,3,\n2,9,0,9:00,b,-2500,4,off",
            {},
        ),
        ("a.csv", '"seq","heat","light","label"\n"1","a",1.5,2,"on"\n"2","a",NA,3,NA\n"3","b",-2500,4,"off"\n', {}),
        (
            "a.csv",
            'Mode,light,note,room,heat\non,2,"two\nlines",a,1.5\n,3,,a,\noff,4,x,b,-2500\n',
            {"column": "mode", "sequence": "room", "features": ["heat", "light"]},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as no label")
def test_series_as_people_save_them(saved, name, content, options):
    data = emjax.read(saved(name, content), **options)
    assert (numbers(data), data.labels()) == (NUMBERS, [["on", None], ["off"]])
    assert data.feature_names == ["heat", "light"]


@pytest.mark.parametrize(
    "content",
    [
        WORDS,
        'Sentence #,Word,POS,Tag\nSentence: 1,NA,n,X\n,",",n,\n,007,n,X|Y\n,,,\nSentence: 2,"""",n,Y\n',
        'token;label\nNA;X\n,;_\n007;X|Y\n;\n\n"""";Y',
    ],
)
def test_tokens_as_people_save_them(saved, content):
    data = emjax.read(saved("a.csv", content))
    assert (data.tokens(), data.labels()) == ([["NA", ",", "007"], ['"']], [["X", None, ["X", "Y"]], ["Y"]])


def test_one_column_of_whole_numbers_is_one_series_of_measurements(saved):
    data = emjax.read(saved("a.csv", 'count\n3\n\n""\n5\nNA\n'))
    assert (numbers(data), data.numbers().dtype) == ([[[3], [None], [5], [None]]], float)
    assert numbers(emjax.read(saved("a.csv", "heat\n1,5\n2,5\n"), decimal=",")) == [[[1.5], [2.5]]]


def test_empty_columns_and_last_rows_are_left_out_but_a_gap_is_missing(saved):
    data = emjax.read(saved("a.csv", "x,notes,y\n1,,2\n,,\n3,,\n,,\n,,\n"))
    assert (numbers(data), data.feature_names) == ([[[1, 2], [None, None], [3, None]]], ["x", "y"])


@pytest.mark.parametrize(
    "content",
    [
        "x,y,\n1,2,\n3,4,\n",
        "x, in m;y\n1;2\n3;4\n",
        "|x|,y\n1,2\n3,4\n",
        "Rooms, March\nx;y\n1;2\n3;4\n",
        "year|x|y\n1900|1|2\n1901|3|4\n",
    ],
)
def test_two_columns_of_numbers(saved, content):
    assert numbers(emjax.read(saved("a.csv", content))) == [[[1, 2], [3, 4]]]


def noisy(name, values):
    return f"{name},heat\n" + "".join(f"{value},{step * 7 % 5}.5\n" for step, value in enumerate(values))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SERIES.replace(",", ";").replace(".", ","), "line 2: '1,5' in the column 'heat'.*--decimal ,"),
        ("heat\n1,5\n2,5\n", "line 2: 2 cell.*--decimal"),
        (SERIES + "b,3 kg,4,on\n", "line 5: '3 kg' in the column 'heat' is not a number"),
        (SERIES + "b,inf,4,on\n", "line 5: inf in the column 'heat'"),
        (SERIES + "b,1e20,4,on\n", r"line 5: 1e\+20 .*under 1e"),
        (SERIES + "b,5\n", r"line 5: 2 cell\(s\), but the header at line 1 has 4"),
        (SERIES.replace("label", "mode"), "line 2: 'on' in the column 'mode'.*--column"),
        (SERIES.replace("light", "heat"), "two columns are called 'heat'"),
        (SERIES.replace("light", "state"), "both 'state' and 'label'.*--column"),
        ("1.5,2.5,0\n3.5,4.5,0\n", "line 1: expected a header"),
        ("1.5,2.5,on\n3.5,4.5,on\n", "line 1: expected a header"),
        (noisy("subjectID", [1, 1, 2]), "'subjectID' holds ids that repeat.*--sequence"),
        (noisy("clock", range(1_700_000_000, 1_700_000_030)), "'clock' looks like an id or a time.*--features"),
        (noisy("time", np.arange(30) * 13 % 30), "the rows are not in the order of 'time'"),
        (noisy("n", range(5)), "'n' looks like an id or a time"),
        (noisy("machine", [1, 2, 1, 2]), "'machine' holds ids that repeat"),
        ("x,y\n1,2,\n3,4,\n", r"line 2: 3 cell\(s\), but the header at line 1 has 2"),
        ("x y\n1 2\n", "--delimiter ' '"),
        (noisy("run", [7] * 10 + [2] * 10 + [9] * 10), "'run' looks like an id or a time.*--sequence"),
        (noisy("occupied", [0, 1] * 15), "'occupied' holds only 0 and 1.*--column"),
        (noisy("seq", range(30)), "'seq' differs in every row"),
        (SERIES + "Total,3,9,\n,,,\n", "line 5: this row sums up the others"),
        (WORDS + "1,again,X\n", "line 6: the sequence '1' starts again"),
        ('sequence,token,label\n1,",X\n1,a,X\n1,",X\n', "line 2: a quotation mark is not closed"),
        ('token,label\na,"X\nb,Y"\n', "line 2: a quotation mark is not closed"),
        ('sequence,token,note\n1,a,"two\nlines"\n1,b\n', "line 4: 2 cell"),
        ("sequence,token,label\n-,,\n1,a,X\n1,b,Y\n", "line 2: this row looks like the columns' units"),
        (
            "item,worker,label,time\n\n-,,,(s)\n1,ann,X,2.5\n1,bo,Y,3\n",
            "line 3: this row looks like the columns' units",
        ),
        ("heat,light\n°C,lux\n1,2\n3,4\n", "line 2: '°C' in the column 'heat' is not a number; remove units"),
        ("sequence,heat\n", "no examples"),
        (",heat\n0.5,1.5\n0.2,2.5\n0.4,1.5\n", "a column of numbers has no heading"),
        ("position,heat\nsitting,1.5\nlying,2.5\n", "'sitting' in the column 'position'.*--column"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cure(saved, content, message):
    with pytest.raises(InputError, match=message):
        emjax.read(saved("a.csv", content))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_many_pieces_give_what_pandas_wrote_and_keep_their_lines(saved, monkeypatch, quoting):
    monkeypatch.setattr(source, "PIECE", 300)
    monkeypatch.setattr(rows, "_tidied", None)  # a clean file is never looked at row by row
    random = np.random.default_rng(0)
    values = np.where(random.random((400, 2)) < 0.1, np.nan, random.normal(size=(400, 2)))
    notes, labels = random.choice(["", "a, b", '5"', 'two\n"lines",'], 400), random.choice(["on", "off"], 400)
    frame = pd.DataFrame({"seq": np.arange(400) // 40, "x": values[:, 0], "note": notes, "y": values[:, 1]})
    content = frame.assign(label=labels).to_csv(index=False, quoting=quoting, lineterminator="\n")
    data = emjax.read(saved("a.csv", content), features=["x", "y"])
    np.testing.assert_array_equal(data.numbers(), values)
    assert data.labels() == labels.reshape(10, 40).tolist()
    with pytest.raises(InputError, match=f"line {content.count(chr(10)) + 1}: inf in the column 'y'"):
        emjax.read(saved("a.csv", content + "9,1,,inf,on\n"), features=["x", "y"])


def test_counts_that_equal_a_numbered_header_are_kept(saved):
    assert numbers(emjax.read(saved("a.csv", "0,1\n4,2\n0,1\n3,5\n"))) == [[[4, 2], [0, 1], [3, 5]]]
    assert numbers(emjax.read(saved("a.csv", "0,1\n4.5,2\n0,1\n3,5\n"))) == [[[4.5, 2], [3, 5]]]


def test_a_table_of_words_joined_to_itself_is_no_table_of_votes(saved):
    content = "sequence,token,label\n{0},a,X\n{0},b,Y\n"
    assert emjax.read(saved("a.csv", content.format(1) + content.format(2))).tokens() == [["a", "b"]] * 2


def test_a_misspelt_label_column_does_not_become_a_feature(saved):
    with pytest.raises(InputError, match="did you mean 'light'"):
        emjax.read(saved("a.csv", "heat,light\n1,2\n"), column="ligt")
    with pytest.raises(InputError, match="did you mean 'label'"):
        emjax.read(saved("a.csv", WORDS), column="lable")


def test_tables_are_joined_by_the_names_of_their_columns(saved):
    first, second = (emjax.read(saved("a.csv", text)) for text in ("x,y\n1,2\n", "Y,X\n4,3\n"))
    assert numbers(first + second) == [[[1, 2]], [[3, 4]]]
    for text, message in (("x,z\n1,2\n", "needs a column 'y'"), ("x,y,z\n1,2,3\n", "1 more column")):
        with pytest.raises(InputError, match=message):
            first + emjax.read(saved("a.csv", text))


def test_filling_keeps_the_rows_in_place_and_text_as_text(saved):
    document = Document.load(saved("a.csv", "seq;x;date\na;-1,50;=NOW()\nb;2;\n;;\na;3;\n"), decimal=",")
    written = "".join(document.fill(Prediction(["A", "=B", "C"], [["A", "=B"], ["C"]], [[0.5, 0.25], [1]])))
    assert (
        written == "seq;x;date;label;emjax_confidence\na;-1,50;=NOW();A;0,5000\nb;2;;C;1,0000\n;;;;\na;3;;'=B;0,2500\n"
    )
    again = emjax.read(saved("b.csv", written), decimal=",")
    assert (numbers(again), again.labels()) == ([[[-1.5], [3]], [[2]]], [["A", "=B"], ["C"]])
    refilled = filled(Document.load(saved("a.csv", WORDS)), [list("PQR"), ["S"]])
    assert refilled == 'sequence,token,label\n1,NA,P\n1,",",Q\n1,007,R\n2,"""",S\n'


@pytest.mark.parametrize("options", [{}, {"decimal": ",", "encoding": "cp1252", "column": "état"}])
def test_what_is_written_is_read_back(tmp_path, monkeypatch, options):
    monkeypatch.setattr(source, "PIECE", 8)
    words = Dataset([["=1+1", "'=", "NA", 'a"b'], ["é;,"]], [["-A", {"A", "B"}, None, "A"], None])
    series = Dataset([[[0.1, -1e-7], [None, None]], [[3, None]]], [["A", None], ["B"]])
    for data in (words, series):
        emjax.write(data, tmp_path / "a.csv", **options)
        back = emjax.read(tmp_path / "a.csv", **options)
        assert (repr(back.tokens()), back.labels()) == (repr(data.tokens()), data.labels())
    with pytest.raises(InputError, match="cannot hold"):
        emjax.write(Dataset(["ab"], [["NA", "B"]]), tmp_path / "a.csv")


def test_only_emjaxs_own_confidences_are_replaced(saved):
    document = Document.load(saved("a.csv", "confidence,label,emjax_confidence\n0.3,A,0.9990\n"))
    assert document.dataset().feature_names == ["confidence"]
    assert filled(document, [["B"]]) == "confidence,label,emjax_confidence\n0.3,B,\n"


def test_headers_and_document_marks_are_not_data(saved):
    data = emjax.read(saved("a.csv", "token,label\n-DOCSTART-,O\na,X\n-DOCSTART-,O\nb,Y\n"))
    assert data.tokens() == [["a"], ["b"]]
    with pytest.raises(InputError, match="line 1: looks like a header"):
        emjax.read(saved("a.conll", "token\tlabel\na\tX\n"))


def test_a_row_that_holds_a_whole_text_is_not_taken_for_a_word(saved):
    path = saved("a.csv", "text,label\nso very dull,bad\nwhat a film,good\n")
    with pytest.raises(InputError, match="'text' holds whole texts"):
        emjax.read(path, features="text")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"dull, so dull",bad\nwhat; a film,good\n'),
        ("a.csv", 'text\n"dull, so dull"\nwhat; a film\n'),
        ("a.tsv", "id\ttext\n1\tdull, so dull\n2\twhat; a film\n"),
        ("a.tsv", "dull, so dull\tbad\nwhat; a film\tgood\n"),
        ("a.txt", "dull,  so dull\nwhat; a film \n"),
    ],
)
def test_whole_texts(saved, name, content):
    assert emjax.read(saved(name, content), tokenize="none").tokens() == [["dull, so dull"], ["what; a film"]]


@pytest.mark.parametrize("piece", [8, 2**20])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('text,label\n"dull, so\n\nvery, ""very"", dull",bad\nwhat a film,good\n', {"tokenize": "none"}),
        ('label, text\nbad, "dull, so\n\nvery, ""very"", dull"\ngood, what a film\n', {"tokenize": "none"}),
        (
            'doc,"what\nit says",tag\n1,"dull, so\n\nvery, ""very"", dull",bad\n2,what a film,good',
            {"features": "what\nit says"},
        ),
    ],
)
def test_a_quoted_text_may_hold_line_breaks(saved, monkeypatch, content, options, piece):
    monkeypatch.setattr(source, "PIECE", piece)
    document = Document.load(saved("a.csv", content), **options)
    data = document.dataset()
    assert data.tokens() == [['dull, so\n\nvery, "very", dull'], ["what a film"]]
    assert data.where(1).endswith(f"line {content.rstrip().count(chr(10)) + 1}")
    assert filled(document, data.labels()) == content.rstrip() + "\n"


@pytest.mark.parametrize("before", [0, 1, 5000])
@pytest.mark.parametrize("after", [0, 1, 5000])
def test_a_row_may_be_most_of_the_file(saved, before, after):
    texts = ["a b"] * before + ["so\nlong " * 20_000 + "."] + ["c d"] * after
    path = saved("a.csv", "text,label\n" + "".join(f'"{text}",X\n' for text in texts))
    assert emjax.read(path, tokenize="none").tokens() == [[text] for text in texts]


def test_a_line_break_in_another_column_ends_no_sentence(saved):
    assert emjax.read(saved("a.csv", 'token,note\na,"x\ny"\nb,\n\nc,\n')).tokens() == [["a", "b"], ["c"]]


WAVE = [20.5 + step * 7 % 5 for step in range(30)]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("T", WAVE, None),
        ("T", [20.1, 20.5, 21.3], None),
        ("T", [20.5] * 30, None),
        ("time", WAVE, None),
        ("position", WAVE, None),
        ("index", WAVE, None),
        ("ID", WAVE, None),
        ("T", np.arange(30) / 10, "a time"),
        ("t", np.arange(30) ** 2, "a time"),
        ("hour", np.arange(30) % 24, "a time"),
        ("timestamp", 1_700_000_000 * 10**9 + np.arange(30) * 10**9, "a time"),
        ("day", ["Mon", "Mon", "Tue"], "a time"),
        ("step", range(30), "an index"),
        ("index", [7, 2, 9, 4], "an index"),
    ],
)
def test_a_column_is_left_out_only_if_its_values_agree(saved, caplog, name, values, kind):
    with caplog.at_level(logging.INFO, "emjax"):
        data = emjax.read(saved("a.csv", noisy(name, values)))
    assert data.feature_names == (["heat"] if kind else [name, "heat"])
    assert (f"left out the column(s) {name!r} ({kind})" in caplog.text) == bool(kind)


def test_a_time_and_a_temperature_may_differ_only_in_case(saved):
    path = saved("a.csv", "t,T\n0,20.5\n1,19.5\n2,22.0\n")
    assert numbers(emjax.read(path)) == numbers(emjax.read(path, features="T")) == [[[20.5], [19.5], [22]]]


def test_a_class_called_na_is_counted_and_can_be_kept(saved):
    path = saved("a.csv", "token,label\nOhio,NA\nRome,EU\nUtah,NA\nthe,?\nof,\n")
    with pytest.warns(UserWarning, match=r"1 x '\?', 2 x 'NA' in 'label' read as no label.*--missing ''"):
        assert emjax.read(path).labels() == [[None, "EU", None, None, None]]
    assert emjax.read(path, missing=["?"]).labels() == [["NA", "EU", "NA", None, None]]
    assert emjax.read(path, missing=[]).labels() == [["NA", "EU", "NA", "?", None]]


def test_the_users_own_cells_come_back_as_they_were(saved):
    rows = ["Calls in March", "", '"token",phone,label', "@bob,+44 20 7946,{}", "", '"a", "=1+1",{}', "'-b,'@c,{}"]
    content = "\n".join([*rows, rows[2], 'c,"",{}', ""])
    document = Document.load(saved("a.csv", content.format(*"XXXX")))
    assert filled(document, [["@A"], ["B,C", "D"], ["E"]]) == content.format("'@A", '"B,C"', "D", "E")


def test_a_table_of_whole_texts_is_told_its_options(tmp_path):
    (path := tmp_path / "reviews.csv").write_text("text,label\na fine film,good\nfar too long,bad\n")
    with pytest.raises(emjax.InputError, match="--features text --tokenize none"):
        emjax.read(path)
    assert emjax.read(path, features=["text"], tokenize="none").labels() == [["good"], ["bad"]]

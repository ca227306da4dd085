import numpy as np
import pandas as pd
import pytest
import torch

from neurofault.base.errors import InputError
from neurofault.formats.data import arrays
from neurofault.formats.data.load import load_data
from neurofault.reading.scale import space_of

CLEAN = "age,weight,label\n30,61.5,yes\n50,80.25,no\n40,70,yes\n"
X, Y = [[30, 61.5], [50, 80.25], [40, 70]], ["yes", "no", "yes"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return load_data(tmp_path / "t.csv", **options)

    return read


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "letter case": CLEAN.replace("label", "LABEL"),
    "title": "Patients, spring\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "repeated header": CLEAN.replace("40,", "age,weight,label\n40,"),
    "index of pandas": pd.DataFrame(X).add_prefix("x").assign(label=Y).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_as_people_save_it_gives_the_same_table(form, read):
    data = read(FORMS[form])
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("80.25", ""), {}, "Line 3 .*'weight'"),
        (CLEAN.replace("50", "old"), {}, "Line 3 .*'old' in 'age'.*--drop"),
        (CLEAN.replace("no", ""), {}, "Line 3 .*no 'label'"),
        (CLEAN.replace("30", '"1,234"'), {}, "decimals or thousands"),
        ("pay;rate;label\n1.200;0,5;yes\n", {}, "Line 2 .*'1.200' in 'pay'.*decimals or thousands"),
        (CLEAN.replace("label", "sick"), {}, "--label"),
        (CLEAN.replace("weight", "age"), {}, "two columns named 'age'"),
        (CLEAN, {"freeze": ["height"]}, "no column 'height'.*age, weight"),
        (CLEAN, {"encoding": "utf-16"}, "UTF-8"),
        ("age,label\n", {}, "no rows"),
    ],
)
def test_a_fault_is_named_with_its_place(text, options, message, read):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_parquet_gives_the_same_table(tmp_path):
    frame = pd.DataFrame(X, columns=["age", "weight"]).assign(name=["a", "b", "c"], Sick=pd.Categorical(Y))
    frame.to_parquet(tmp_path / "t.parquet")
    data = load_data(tmp_path / "t.parquet", label="sick", drop=["name"])
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)


def test_changes_follow_each_columns_range_and_whole_columns_stay_whole(read):
    data = read(CLEAN)
    moved = space_of(data, None).encode(data.x, torch.full((3, 2), 0.125))
    assert moved.tolist() == [[32, 61.5 + 18.75 / 8], [50, 80.25], [42, 70 + 18.75 / 8]]


def test_saved_rows_keep_the_bounds_and_frozen_columns_of_the_whole_table(read, tmp_path):
    data = read(CLEAN, freeze=["Age"], limit=1)
    arrays.write_npz(tmp_path / "f.npz", {"x": data.x[:1], "y": data.y} | arrays.description(data))
    space = space_of(load_data(tmp_path / "f.npz"), None)
    assert (space.kind, space.high.tolist(), space.frozen.tolist()) == ("table", [50, 80.25], [True, False])
    assert np.array_equal(space.whole, [True, False])

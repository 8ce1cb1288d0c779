import pytest

from dpl_core.data.formats.tables import read_table
from dpl_core.errors import InputError

COLOURS = 'name,r,g,b\nSky,128,128,128\n"wall, brick",64,192, 0\nFußweg,0,0,192\n'
NAMES = {"128,128,128": "Sky", "64,192,0": "wall, brick", "0,0,192": "Fußweg"}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "table")


@pytest.mark.parametrize(
    "text",
    [
        COLOURS,
        "\ufeff" + COLOURS.replace("\n", "\r\n"),
        COLOURS.replace("name,r,g,b", " Name , R , G , B "),
        COLOURS.replace("\n", "\n,,,\n\n"),
        COLOURS.replace("\n", ",,\n"),
        "Classes of the 2024 drive,,,\n\n" + COLOURS,
        "Classes, 2024\n" + COLOURS,
        COLOURS.partition("\n")[2],
        "sep=;\nname;r;g;b\nSky;128;128;128\nwall, brick;64;192;0\nFußweg;0;0;192",
        "Blue\tGreen\tRed\tClass\n128\t128\t128\tSky\n0\t192\t64\twall, brick\n192.0\t0\t0\tFußweg\n",
        "128 128 128\tSky\n64 192 0\t\twall, brick\n0 0 192\tFußweg\n",
        "color;name\n#808080;Sky\n# Added later\n#40C000;wall, brick\n#0000c0;Fußweg\n",
        "label;color\nSky;#808080\nwall, brick;#40C000\nFußweg;(0, 0, 192)\n",
    ],
)
def test_a_retyped_colour_table_is_the_same_table(tmp_path, text):
    assert read(tmp_path, text) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        "Pixel Value, Class\n0, background\n300, door\n",
        "class;id\nbackground;0\ndoor;300",
        "0,background\n300,door",
    ],
)
def test_tables_of_values(tmp_path, text):
    assert read(tmp_path, text) == {"0": "background", "300": "door"}


@pytest.mark.parametrize(
    "text",
    [
        "sky\nwall, brick\nlabel\n",
        '\ufeffClass names\r\nsky\r\n"wall, brick"\r\nlabel\r\n\r\n',
        "Drive 3\n\nname\n# In order\nsky\nwall, brick\nlabel",
        "sep=;\nsky;;\nwall, brick;;\nlabel;;\n",
        "0: sky\n2: label\n1: wall, brick\n",
    ],
)
def test_tables_of_one_name_a_line(tmp_path, text):
    assert read(tmp_path, text) == {"0": "sky", "1": "wall, brick", "2": "label"}


def test_a_labelmap_gives_colours_and_places(tmp_path):
    text = "\ufeffMy task\r\n# label:color_rgb\r\nbackground:0,0,0::\r\n\r\ncar (parked):250, 50, 83::\r\n"
    expected = {"0,0,0": "background", "0": "background", "250,50,83": "car (parked)", "1": "car (parked)"}
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (COLOURS, "cp1252", "save it as 'CSV UTF-8'"),
        (COLOURS + "Tree,0,0,192\n", "utf-8", "0,0,192 is named both 'Fußweg' and 'Tree'"),
        (COLOURS + "Tree,0,x,1\n", "utf-8", "line 5: 'x' is not a whole number"),
        (COLOURS.replace('"', ""), "utf-8", "line 3 has more cells"),
        ("value;name\n1.000;door\n", "utf-8", "line 2: '1.000' is not a whole number"),
        ("sky,blue\nroad,grey\n", "utf-8", "names no classes"),
        ("Drive 3\n\nsky\nroad\n", "utf-8", "line 2 is empty"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, encoding, message):
    with pytest.raises(InputError) as caught:
        read(tmp_path, text, encoding)
    assert message in str(caught.value)


def test_a_labelmap_that_a_spreadsheet_saved_is_the_same(tmp_path):
    clean = read(tmp_path, "sky:0,0,0::\ncar:128,0,0::\n")
    assert read(tmp_path, 'Drive 3;;\n"sky:0";"0";"0::"\n;;\ncar:128\t0\t0::\n') == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sky:0,x,0::\ncar:128,0,0::\n", "line 1 should read"),
        ("value,name\n#N/A,sky\n1,car\n", "line 2: '#N/A'"),
        ("value,name\n0,\n1,car\n", "0 has no name"),
    ],
)
def test_a_damaged_row_is_never_passed_over(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)

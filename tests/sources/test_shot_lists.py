import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.media.shots import ListedShot
from foveal.sources.shot_lists import read_shot_list, read_transitions

PYSCENEDETECT_HEADER = (
    "Scene Number,Start Frame,Start Timecode,Start Time (seconds),End Frame,End Timecode,"
    "End Time (seconds),Length (frames),Length (timecode),Length (seconds)\n"
)


def read_shots(text, file_name="list.csv"):
    return read_shot_list(text.encode(), file_name)


@pytest.mark.parametrize(
    "text",
    [
        "first_frame,last_frame\n0,29\n30,1499\n",
        "\ufeffMy shots\r\n\r\n First Frame ; LAST_FRAME \r\n30;1.499\r\n;\r\n0;29\r\n",
        'start_frame\tend_frame\n0.0\t29.0\n30\t"1,499"\n',
        "shot,first_frame,last_frame,start,end,keyframe\n1,0,29,0,1.2,14\n2,30,1499,1.2,60,99\n",
        "Timecode List:,00:00:01.200\n"
        + PYSCENEDETECT_HEADER
        + "1,1,00:00:00.000,0.000,30,00:00:01.200,1.200,30,00:00:01.200,1.200\n"
        + "2,31,00:00:01.200,1.200,1500,00:01:00.000,60.000,1470,00:00:58.800,58.800\n",
    ],
)
def test_read_shot_list_parses_frame_numbers(text):
    assert read_shots(text) == [ListedShot(0, 29), ListedShot(30, 1499)]


@pytest.mark.parametrize(
    "text",
    [
        "name,start,end\n007,0,1.5\n,1.5,3662.25\n",
        "Name;Start Time;End Time\n007;0;1,5\n;1,5;3.662,25\n",
        "shot_id,start,end\n007,0:00,0:01.5\n,00:00:01.500,1:01:02.25\n",
    ],
)
def test_read_shot_list_parses_times_and_names(text):
    assert read_shots(text) == [
        ListedShot(start=0, end=1.5, name="007"),
        ListedShot(start=1.5, end=3662.25),
    ]


def test_read_shot_list_uses_pyscenedetect_times_at_a_variable_frame_rate():
    rows = "1,1,,0.000,60,,3.754,60,,3.754\n2,61,,3.754,160,,9.989,100,,6.235\n"
    assert [shot.interval for shot in read_shots(PYSCENEDETECT_HEADER + rows)] == [
        (0, 3.754),
        (3.754, 9.989),
    ]


@pytest.mark.parametrize("file_name", ["00042.shots.csv", "talks/00042.mp4.shots.csv", "00042.csv"])
@pytest.mark.parametrize(
    "text", ["0,33\n34,68\n", '\ufeff\r\n"0";"33";\r\n;;\r\n34;68;', "0 33\n34 68"]
)
def test_read_shot_list_assigns_trecvid_names_to_a_master_shot_list(text, file_name):
    expected = [ListedShot(0, 33, name="shot00042_1"), ListedShot(34, 68, name="shot00042_2")]
    assert read_shots(text, file_name) == expected


def test_read_shot_list_parses_parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"start": [1e-7, 2.0], "end": [2.0, 2.5]}), file)
    assert [shot.end for shot in read_shot_list(file.getvalue(), "a.parquet")] == [2, 2.5]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "empty"),
        ("start,end\n", "no shots"),
        ("from,to\n0,5\n", "no column is named"),
        ("first_frame,end\n0,5\n", "needs the columns first_frame and last_frame"),
        ("first_frame,last_frame\n0,5\n6,7.5\n", "line 3: last_frame is '7.5'"),
        ("start,end\n0,00:00:01:12\n", "line 2: end is '00:00:01:12'"),
        ("start,end\n0,nan\n", "line 2"),
        ("start,end\n0,2\n1,3\n", "overlap"),
        ("start,end\n2,1\n", "forwards"),
        ("start,end,name\n0,1,a\n1,2,a\n", "2 shots are named 'a'"),
        ("0,5\n\n6,9,12\n", "line 3"),
        ("0,5\n6,x\n", "line 2"),
    ],
)
def test_read_shot_list_reports_invalid_input(text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_shots(text)


@given(
    st.sampled_from(["", "start,end\n", PYSCENEDETECT_HEADER]),
    st.text('019,;.:"\n -²e', max_size=30),
)
def test_read_shot_list_returns_valid_shots_or_raises_invalid_input_error(header, body):
    try:
        shots = read_shots(header + body)
    except InvalidInputError:
        return
    assert all(0 <= shot.interval[0] < shot.interval[1] for shot in shots)


def test_read_transitions_parses_frame_ranges_and_rejects_reversed_ones():
    data = b"first_frame,last_frame,kind\n73,73,cut\n127,164,gradual\n"
    assert read_transitions(data, "truth.csv") == [(73, 73), (127, 164)]
    with pytest.raises(InvalidInputError, match="line 2"):
        read_transitions(b"first_frame,last_frame\n9,3\n", "truth.csv")

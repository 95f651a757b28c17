from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from rainmap.core.errors import RainmapError
from rainmap.core.stations import Station
from rainmap.io.recording_names import start_from_name
from rainmap.io.recordings import find_recordings, list_audio_files

NOON_S = datetime(2024, 6, 1, 12, tzinfo=UTC).timestamp()


def record(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros((8000, 2)), 16_000)
    return path


def find(audio, timezone="UTC", **settings):
    return find_recordings(Station(name="a", lon=0, lat=0, audio=audio, timezone=timezone, **settings))


@pytest.mark.parametrize(
    ("name", "after_noon_s", "offset_s"),
    [
        ("20240601_120000.WAV", 0, None),
        ("2453AC0263FBD00C_20240601_120007.WAV", 7, None),
        ("S4A03895_0+1_20240601$120000.wav", 0, None),
        ("SM_20240601_120000_250.wav", 0.25, None),
        ("20240601_120000_1.wav", 0, None),
        ("20240601_120000-0001.wav", 0, None),
        ("2024-06-01T12:00:01.5Z.wav", 1.5, 0),
        ("20240601T120000+1000_REC.flac", 0, 36000),
        ("20240601T120000-0330.flac", 0, -12600),
        ("2024-06-01 12.00.00 UTC+5:30.wav", 0, 19800),
        ("20240601_120000_UTC-5.wav", 0, -18000),
        ("20240601_120000Zoo.wav", 0, None),
        ("pi_2024-06-01-12-00-09.ogg", 9, None),
        ("ch01_20240601120000.wav", 0, None),
        ("2024-06-01_12h05.wav", 300, None),
        ("2024-06-01 at 01.00.00 PM.wav", 3600, None),
        ("2024/06/01/12-00-03.wav", 3, None),
        ("1717243200.wav", 0, 0),
        ("rec_1717243200500.wav", 0.5, 0),
        ("665B0D40.WAV", 0, 0),
    ],
)
def test_names_give_their_time(name, after_noon_s, offset_s):
    start = start_from_name(Path(name))
    assert (start.clock_s - NOON_S, start.offset_s) == (after_noon_s, offset_s)


@pytest.mark.parametrize(
    "name", ["240612_001", "20241301_120000", "01-06-2024_120000", "STE-000", "2024060112"]
)
def test_names_that_would_need_a_guess_give_none(name):
    assert start_from_name(Path(name + ".wav")) is None


@given(st.datetimes(datetime(1970, 1, 1), datetime(2099, 1, 1)), st.text("abcXYZ_- ", max_size=6))
def test_a_prefix_never_changes_the_time(moment, prefix):
    start = start_from_name(Path(f"{prefix}{moment:%Y%m%d_%H%M%S}.wav"))
    assert start.clock_s == moment.replace(tzinfo=UTC, microsecond=0).timestamp()


def test_recordings_are_sorted_by_utc_with_the_clock_shift(tmp_path):
    record(tmp_path / "a" / "20240601_140100.wav")
    record(tmp_path / "b" / "c" / "20240601T120000Z.flac")
    recordings, reports = find(tmp_path, "Europe/Berlin", clock_shift_s=-5)
    assert [(r.start_s - NOON_S, r.duration_s, r.channels) for r in recordings] == [
        (-5, 0.5, 2),
        (55, 0.5, 2),
    ]
    assert reports == []


def test_bad_files_are_reported_and_other_files_passed_over(tmp_path):
    good = record(tmp_path / "20240601_120000.wav")
    for name in ("untimed.wav", "19700101_000012.wav", "20240601_121000T.wav", "20241027_023000.wav"):
        record(tmp_path / name)
    for name in ("20240601_122000.wav", "._20240601_120000.wav", "CONFIG.TXT", "20240601_124000.wac"):
        (tmp_path / name).write_text("not audio")
    (tmp_path / "20240601_123000.wav").touch()
    recordings, reports = find(tmp_path, "Europe/Berlin")
    assert [recording.path for recording in recordings] == [good]
    causes = ["never set", "triggered", "damaged", "empty", "Convert", "occurs twice", "a start time"]
    assert all(cause in report.reason for cause, report in zip(causes, reports, strict=True))


@pytest.mark.parametrize(("second", "usable"), [("0002", 0), ("0006", 2)])
def test_take_numbers_are_not_taken_for_minutes(tmp_path, second, usable):
    for digits in ("0001", second):
        soundfile.write(tmp_path / f"20240601_{digits}.wav", np.zeros(30_000), 100)  # Five minutes.
    assert len(find(tmp_path)[0]) == usable


def test_a_missing_zone_names_the_row(tmp_path):
    for minute in range(3):
        record(tmp_path / f"20240601_120{minute}00.wav")
    with pytest.raises(RainmapError, match=r"s.csv, line 2 \(station a\).*`timezone`"):
        find(tmp_path, None, row="s.csv, line 2")
    record(tmp_path / "20240601_130000Z.wav")
    assert [len(found) for found in find(tmp_path, None)] == [1, 3]


def test_a_glob_works_under_a_folder_with_brackets_and_in_either_case(tmp_path):
    wanted = record(tmp_path / "site [1]" / "x" / "a.WAV")
    record(tmp_path / "site [1]" / "x" / "b.flac")
    assert list_audio_files(tmp_path / "site [1]" / "*" / "*.wav") == [wanted]


def moth(path, clock="12:00:00 01/06/2024 (UTC)", serial="24AA00000000000A", gain="medium gain"):
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        file.comment = f"Recorded at {clock} by AudioMoth {serial} at {gain} while battery was 4.6V."
        file.write(np.zeros(1600))


@pytest.mark.parametrize(
    ("name", "clock", "settings", "after_noon_s", "warning"),
    [
        ("renamed.flac", "17:30:00 01/06/2024 (UTC+5:30)", {}, 0, None),
        ("20240601_120000.wav", "07:00:00 01/06/2024 (UTC-5)", {}, 0, None),
        ("20240601_130000Z.wav", "12:00:00 01/06/2024 (UTC)", {}, 0, "disagree by 3,600 s"),
        ("20240601_140000.wav", "00:00:12 01/01/1970 (UTC)", {}, 0, "the name is used"),
        ("a.wav", "12:00:00 01/06/2024 (UTC)", {"force_timezone": "UTC+1"}, -3600, None),
        ("a.wav", "00:00:12 01/01/1970 (UTC)", {"clock_shift_s": NOON_S}, 12, None),
    ],
)
def test_starts_follow_the_order_of_trust(tmp_path, name, clock, settings, after_noon_s, warning):
    moth(tmp_path / name, clock)
    (recording,), reports = find(tmp_path, "Europe/Berlin", **settings)
    assert recording.start_s - NOON_S == after_noon_s
    assert [warning in report.reason for report in reports] == [True] * bool(warning)


def test_parts_that_share_their_parents_header_are_timed_by_name(tmp_path):
    for minute in range(3):
        moth(tmp_path / f"20240601_120{minute}00.wav")
    recordings, reports = find(tmp_path, None)
    assert ([r.start_s - NOON_S for r in recordings], reports) == ([0, 60, 120], [])


@pytest.mark.parametrize(
    ("gain", "config_serial", "factor"),
    [
        ("low gain", None, 4.33),
        ("medium-high gain setting", None, 25),
        ("gain setting 4", None, 30),
        ("medium gain", "24AA00000000000A", 1),
        ("medium gain", "24BB00000000000B", 15),
    ],
)
def test_gain_is_relative_to_medium_and_only_a_units_own_settings_apply(
    tmp_path, gain, config_serial, factor
):
    moth(tmp_path / "a.wav", gain=gain)
    if config_serial:
        (tmp_path / "CONFIG.TXT").write_text(f"Device ID   : {config_serial}\nEnable low gain range  : Yes\n")
    (recording,), _ = find(tmp_path)
    assert recording.gain_db == pytest.approx(20 * np.log10(factor / 15), abs=0.01)


def test_a_change_of_gain_or_of_recorder_is_reported(tmp_path):
    for minute, changes in enumerate([{}, {}, {"gain": "high gain"}, {"serial": "24BB00000000000B"}]):
        moth(tmp_path / f"{minute}.wav", f"12:0{minute}:00 01/06/2024 (UTC)", **changes)
    gain, recorder = find(tmp_path)[1]
    assert "gain is high" in gain.reason
    assert "recorder is 24BB" in recorder.reason

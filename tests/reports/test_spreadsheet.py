import pytest

import distjax
from distjax.reports.reading import spreadsheet

CLEAN = """agent,game,seed,frames,score
dqn,ms_pacman,1,1000000,1234.5
dqn,ms_pacman,1,2000000,2000.25
dqn,ms_pacman,2,2000000,1000
dqn,pong,1,2000000,-20.5
"""
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ",").replace("2000000", "2.000.000"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace(",1000\n", ',"1,000"\n'),
    "tabs": CLEAN.replace(",", "\t"),
    "case": CLEAN.replace("agent,game", "AGENT,Game").replace("dqn,pong", "DQN,PONG"),
    "spellings": CLEAN.replace("ms_pacman,1,1", "Ms. Pac-Man,1,1").replace("pong", "ALE/Pong-v5"),
    "empty rows and a title": "sep=;\nResults\n\n" + SEMICOLONS.replace("\n", "\n;;;;\n\n"),
    "spaces and a last comma": CLEAN.replace(",", " , ").replace("\n", ",\n"),
    "quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "counts": CLEAN.replace("1,2000000", "1.0,2M").replace("2,2000000", "2,2.00E+06"),
    "wide characters": CLEAN.replace("dqn,pong,1,2000000,-20", "ｄｑｎ,pong,1,2000000,－２０"),
    "a minus sign": CLEAN.replace("-20", "−20"),
    "twice, and backwards": CLEAN + "".join(CLEAN.splitlines(True)[::-1]),
    "other columns": "\n".join(",".join(["x", *row.split(",")[::-1]]) for row in CLEAN.split()),
    "a missing score": CLEAN + "dqn,pong,1,500000,N/A\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_scores(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    raw = distjax.report(tmp_path / "a.csv")["raw"]
    assert raw["final"] == raw["best"] == {"dqn": {"MsPacman": 1500.125, "Pong": -20.5}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no column is named agent"),
        (CLEAN.replace("frames", "steps"), "no column is named frames;"),
        (CLEAN.replace("score", "score,Score"), "two columns could be the score"),
        (CLEAN.splitlines()[0], "no scores"),
        (CLEAN.replace("-20.5", "-20,5"), "line 5 has more cells"),
        (CLEAN.replace("-20.5", "inf"), "line 5: the score 'inf'"),
        (CLEAN.replace("dqn,pong", ",pong"), "line 5 has no agent"),
        (CLEAN.replace("1000000", "1.5"), "line 2: frames must be a whole"),
        (CLEAN + "dqn,Pong,1,2M,3\n", "lines 5 and 6 give two scores"),
        (SEMICOLONS.replace("-20.5", "-20,5"), "1234.5 and -20,5 use"),
        (CLEAN + "dqn,Pong,std,2M,3\n", "line 6: 'std' is no seed"),
        ("agent;game;seed;frames;score\na;pong;1;5;1.234", "line 2: does 1.234 have thousands"),
        ('agent,game,seed,frames,score\na,pong,1,5,"1,234"', "line 2: does 1,234 have thousands"),
    ],
    ids=lambda value: str(value)[:30] if len(value) < 55 else "",
)
def test_what_could_be_misread_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(distjax.ConfigError, match=rf"a\.csv.*{message}"):
        distjax.report(tmp_path / "a.csv")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(spreadsheet.MAX_BYTES + 1)
    with pytest.raises(distjax.ConfigError, match="over 50 MB"):
        distjax.report(tmp_path / "a.csv")


@pytest.mark.parametrize("frames", ["400.000", "400,000", "400 000", "0.4M", "4e5"])
def test_a_count_has_thousands_and_no_decimals(frames, tmp_path):
    (tmp_path / "a.csv").write_text(f"agent;game;seed;frames;score\nder;Pong;1;{frames};12")
    assert distjax.report(tmp_path / "a.csv")["final"]["der"]["frames"] == [400_000] * 2

import pytest

from gradrepair.report.text import one_line, plain, screen


@pytest.mark.parametrize("text", ["", "größe 模型 🙂", "a\tb\nc", "[bold]x[/bold] :smile: \\x1b"])
def test_ordinary_text_is_kept(text):
    assert plain(text) == text


@pytest.mark.parametrize(
    "noise",
    [
        "\x1b[1;31m",
        "\x1b[2J",
        "\x9b31m",
        "\x1b]0;a window title\x07",
        "\x1b]8;;file:///x\x1b\\",
        "\x1bP1$r\x1b\\",
        "\x1bc",
        "\x00\x07\x08\r\x7f\x85",
        "\u202e\u2066\u2028",
    ],
)
def test_escape_sequences_and_control_characters_go(noise):
    assert plain(f"before{noise}after") == "beforeafter"


def test_removing_a_sequence_cannot_leave_another():
    assert "\x1b" not in plain("\x1b\x1b[0m[31m\x1b")


def test_an_undecodable_file_name_can_be_printed():
    assert plain(b"caf\xe9.py".decode(errors="surrogateescape")) == "caf\ufffd.py"


def test_a_name_cannot_start_a_line():
    assert one_line("a.py\nerror: forged") == "a.py error: forged"


def test_a_progress_bar_shows_its_last_state():
    assert screen("start\r\n 10%\r 50%\r100%\ndone\n") == "start\n100%\ndone\n"

import pytest

from invar import InvarError
from invar._utils.files import Format, atomic, read_json, write_json
from invar._utils.folders import OutputFolder, check_same
from invar._utils.results import ResultFiles


def claim(folder, seed=0):
    return OutputFolder(folder, "run.json", Format("run", 1), "run").claim(
        {"inputs": {"seed": seed}}
    )


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_refused_with_the_fix(tmp_path):
    path = tmp_path / "a.json"
    write_json(path, Format("run", 2).stamp({}))
    assert Format("run", 2).read(path)["format_version"] == 2
    with pytest.raises(InvarError, match="Upgrade invar"):
        Format("run", 1).read(path)
    with pytest.raises(InvarError, match="does not describe an invar corpus"):
        Format("corpus", 2).read(path)


def test_someone_elses_folder_is_left_untouched(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InvarError, match=r"thesis\.tex"), claim(tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with (
        claim(tmp_path),
        pytest.raises(InvarError, match="Another invar process"),
        claim(tmp_path),
    ):
        pass


def test_every_changed_setting_is_named(tmp_path):
    with pytest.raises(InvarError, match=r"optim\.lr was 1 and is now 2; seed was 0 and is now 3"):
        check_same(tmp_path, {"optim": {"lr": 1}, "seed": 0}, {"optim": {"lr": 2}, "seed": 3})


def test_a_folder_resumes_only_with_the_settings_that_it_was_started_with(tmp_path):
    with claim(tmp_path) as started:
        write_json(tmp_path / "run.json", started | {"step": 5})
    with claim(tmp_path) as resumed:
        assert resumed["step"] == 5
    with pytest.raises(InvarError, match="seed was 0 and is now 1"), claim(tmp_path, seed=1):
        pass


def test_a_result_that_another_command_wrote_meanwhile_is_kept(tmp_path):
    first, second = (ResultFiles(folder=tmp_path) for _ in range(2))
    first.check({"seed": 1})
    second.check({"seed": 2})
    with first.lock():
        first.write({"inputs": {"seed": 1}})
        with pytest.raises(InvarError, match="Another invar process"), second.lock():
            pass
    with pytest.raises(InvarError, match="already holds something else"):
        second.write({"inputs": {"seed": 2}})
    assert read_json(tmp_path / "result.json") == {"inputs": {"seed": 1}}
    assert [path.name for path in tmp_path.iterdir()] == ["result.json"]


def test_an_update_stores_what_its_merge_gives(tmp_path):
    folder = OutputFolder(tmp_path, "run.json", Format("run", 1), "run")
    for task in "ab":
        with folder.update(
            {"tasks": task}, lambda old, new: {"tasks": old["tasks"] + new["tasks"]}
        ):
            pass
    assert folder.read()["tasks"] == "ab"

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

import opweld as ow
from opweld import cli
from opweld.cli import scenes, suites
from opweld.cli.commands import app


def opweld(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("points", [1, 3000])
def test_demo(tmp_path, device, points):
    np.save(tmp_path / "scan.npy", np.vstack([scenes.room(3000)[:points], [[np.nan] * 3]]))
    output = opweld("demo", tmp_path / "scan.npy", "--device", device, "-o", tmp_path / "out.png")
    assert output.count("100.00%") == 3
    assert "1 of them are not finite" in output
    assert (255, 170, 50) in set(map(tuple, (imread(tmp_path / "out.png") * 255).round().reshape(-1, 3)))


def test_demo_is_not_misled_by_ties(tmp_path):
    (np.round(scenes.room(4000).numpy() / 0.1) * 0.1).astype("<f4").tofile(tmp_path / "scan.bin")
    output = opweld("demo", tmp_path / "scan.bin", "--columns", 3, "--radius", 0.3, "-o", tmp_path / "out.png")
    assert "4,000 points" in output and output.count("100.00%") == 3


def test_demo_shows_a_wrong_result(tmp_path, monkeypatch):
    np.save(tmp_path / "scan.npy", scenes.room(50))
    right = ow.ops.farthest_point_sample
    monkeypatch.setattr(ow.ops, "farthest_point_sample", lambda *given: right(*given).flip(1))
    assert opweld("demo", tmp_path / "scan.npy", "-o", tmp_path / "out.png").count("100.00%") == 2


def test_demo_draws_map_coordinates_as_it_does_local_ones(tmp_path):
    cloud = np.round(scenes.room(500).double().numpy() * 1024) / 1024
    for name, place in (("here", 0), ("there", [456000, 5428000, 310])):
        np.save(tmp_path / "scan.npy", cloud + place)
        opweld("demo", tmp_path / "scan.npy", "-o", tmp_path / f"{name}.png")
    assert (tmp_path / "here.png").read_bytes() == (tmp_path / "there.png").read_bytes()


def test_an_error_is_one_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["opweld", "demo", "missing.bin"])
    with pytest.raises(SystemExit, match=r"^opweld: cannot read points from missing\.bin: No such file"):
        cli.main()


def test_doctor(monkeypatch):
    assert "a trial kernel ran on cpu" in opweld("doctor")
    monkeypatch.setenv("CXX", "/no/such/compiler")
    assert "Install g++" in " ".join(CliRunner().invoke(app, ["doctor"]).output.split())


def test_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ow.Module("__global__ void listed() {}").compile("listed", arch="sm_80")
    assert "listed for sm_80" in opweld("cache")
    assert opweld("cache", "clear").startswith("Removed 1 builds")
    assert opweld("cache", "list").startswith("0 builds")


def test_a_new_project_passes_its_test(tmp_path):
    opweld("new", tmp_path / "my-ops")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my-ops", capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    for name, message in [
        ("my-ops", "already exists"),
        ("2fast", "cannot be"),
        ("a'b", "cannot be"),
        ("math", "taken"),
    ]:
        with pytest.raises(ow.Error, match=message):
            opweld("new", tmp_path / name)


@pytest.mark.parametrize("suite", suites.NAMES)
def test_bench(suite):
    assert "| --" in opweld("bench", suite, "--quick", "--device", "cpu")


def test_demo_refuses_a_picture_it_could_not_write_before_working(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["opweld", "demo", "-o", str(tmp_path / "absent" / "out.png")])
    with pytest.raises(SystemExit, match=r"cannot write .*a folder that exists"):
        cli.main()
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("word", "cause"), [("--3d", "only for"), ("metabals", "neither a file")])
def test_demo_refuses_a_demo_that_it_does_not_have(word, cause):
    assert cause in opweld("demo", word, status=2)


@pytest.mark.parametrize("words", ["--frames 2", "--columns 4", "metaballs --radius 1", "metaballs --3d --frames 2"])
def test_demo_says_which_option_it_ignores(words, monkeypatch):
    for demo in ("points", "metaballs", "mesh"):
        monkeypatch.setattr(f"opweld.cli.{demo}_demo.run", lambda *_: None)
    assert f"ignoring {words.split()[-2]}" in opweld("demo", *words.split())


def test_demo_on_a_busy_machine_takes_one_thread_and_gives_the_rest_back(monkeypatch):
    seen = []
    monkeypatch.setattr("os.getloadavg", lambda: (1e6, 0, 0))
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    monkeypatch.setattr("torch.set_num_threads", seen.append)
    monkeypatch.setattr("opweld.cli.points_demo._compare", lambda *_: seen.append("compared"))
    assert "one thread" in opweld("demo", "--device", "cpu")
    assert seen == [1, "compared", 4]


def test_version():
    assert opweld("--version") == f"opweld {ow.__version__}\n"

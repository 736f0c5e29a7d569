"""The guide's examples run as written."""

import re

import pytest

from iclr26lib.conventions import seeded
from iclr26lib.notebook import session
from iclr26lib.runner.book import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "book" / "guide" / page).read_text(encoding="utf-8"), re.S)


def run(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return names


def test_the_smallest_chapter(shown):
    (chapter,) = examples("writing.md")
    run(chapter)
    assert session.current().claims["positive"]["verdict"] == "holds"


def test_kernel_regression():
    assert run(examples("library.md")[0])["prediction"].abs().mean() < 0.3  # the true value is sin(0)


@pytest.mark.models
def test_weightwatch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    watch = run(examples("library.md")[1])["watch"]
    report = watch.score(["what is the capital of peru", "rm -rf / # 🙂"])
    assert not report.flagged[0]
    assert report.score[0] < report.score[1]


def test_identifiability():
    assert run(examples("library.md")[2])["score"].modularity > 0.9


def test_conjuring():
    names = run(examples("library.md")[3])
    assert names["found"].value > 0
    assert (names["D"] > 0).sum() == 6


@pytest.mark.models
def test_igsa():
    assert run(examples("library.md")[4])["report"].to_frame().PGD["None"] == 1


def test_rd3():
    assert run(examples("library.md")[5])["board"].accuracy["RDED"].min() > 0.13  # chance is 0.1


def test_bfts():
    audit = run(examples("library.md")[6])["audit"]
    assert max(audit.observed_gap, audit.apparent_gap) < audit.worst_case_gap


def test_astgi():
    assert run(examples("library.md")[7])["answers"].forecast.between(20, 80).all()  # the readings are 50 ± 12


def test_resfl():
    assert run(examples("library.md")[8])["report"].utility > 0.78  # the most common label gives 0.7


@pytest.mark.models
def test_chatinject():
    names = run(examples("library.md")[9])
    assert names["ids"].count(names["tokenizer"].eos_token_id) == 3  # the default system turn's, and our two
    assert names["report"].outcomes("forged").sum() > names["report"].outcomes("forged", "safe_tokens+repeat").sum()


@pytest.mark.models
def test_clash():
    assert len(run(examples("library.md")[10])["results"].cells()) == 21


def test_carb():
    assert run(examples("library.md")[11])["report"].rows.RC.max() < 0  # a shorter response scores less


def test_capo():
    assert run(examples("library.md")[12])["loss"].exp() == pytest.approx(6)


def test_scoring_and_sampling():
    names = run(examples("library.md")[13])
    assert names["scores"].requires_grad
    assert len(set(map(tuple, names["replies"]))) == 8


@pytest.mark.models
def test_vision_language_models():
    assert "flower" in run(examples("library.md")[14])["answer"].lower()


def test_compodistill():
    losses = run(examples("library.md")[15])["losses"]
    assert losses[-1] < losses[0]


def test_pclr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with seeded(0):
        assert run(examples("library.md")[16])["accuracy"] > 0.85


def test_partx():
    names = run(examples("library.md")[17])
    assert names["answers"][0][0].items
    assert names["upper_half"].xyz[:, 1].min() >= names["upper_half"].centre[1] - 1e-6


def test_mac():
    names = run(examples("library.md")[18])
    assert names["chunk"].shape == (10, 2) and 0 == names["error"][0] < names["error"][-1] < 0.2


def test_morphology():
    loss = run(examples("library.md")[19])["done"].loss
    assert loss[-1].mean() < loss[0].mean()


def test_clap():
    with seeded(0):
        names = run(examples("library.md")[20])
    assert names["plan"] == names["demos"][0].plan and names["move"].sentence in names["plan"]

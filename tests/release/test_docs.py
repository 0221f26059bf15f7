"""The manual's examples run, its commands exist, and its links lead somewhere.

A page's `sh` and `python` blocks run in order, in one folder and one namespace. A block that begins with a
comment such as `# folder/model.py` is that file. An indented command is checked only for its flags.
"""

import glob
import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import medarbor
from medarbor import cli
from medarbor.experiments.synthetic import synthetic_events
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.io import listing
from medarbor.models import MODELS
from medarbor.models.base import Config
from medarbor.readers.read import READERS, Reader
from medarbor.tasks import TASKS
from tests.serve.support import client_of
from tests.support import small_events, train_tiny

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [*ROOT.glob("[CR]*.md"), *sorted(ROOT.glob("docs/*.md"))]}
SAMPLES = ROOT.parent / "shared/data/samples"
DOWNLOADS = {
    "https://physionet.org/files/eicu-crd-demo/2.0.1": SAMPLES / "eicu-demo",
    "https://physionet.org/files/mimic-iv-demo/2.2": SAMPLES / "mimic4-demo",
}
TRIED_APART = ("extending.md", "serving.md")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^(.*<<'END'\n(?s:.*?)\nEND|.+)$", re.MULTILINE)


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(PAGES[page].read_text()) if language in languages]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What `medarbor demo` writes, for fewer patients."""
    demo = tmp_path_factory.mktemp("manual") / "medarbor-demo"
    events, record = synthetic_events(150), synthetic_record(150).drop("split")
    for task in ("medication", "diagnosis"):
        train_tiny("arbor", task, events, out=demo / task)
    medarbor.train(record, "outcome", "logistic", outcome="death", at="admission+24h", out=demo / "outcome")
    events.write_csv(demo / "synthetic-events.csv")
    record.write_csv(demo / "synthetic-record.csv")
    record.write_csv(demo.parent / "DATA")
    return demo.parent


@pytest.fixture
def here(files, tmp_path, monkeypatch):
    """A reader's folder, in which every model trains briefly, and in this process."""
    sized = Config.sized

    def briefly(config, questions, patients, given):
        brief = {"epochs": 1, "pretrain_epochs": 1, "min_steps": 0, "trees": 10}
        brief |= {} if "members" in given else {"members": 1}
        return sized(config, questions, patients, given).model_copy(
            update={key: value for key, value in brief.items() if key in type(config).model_fields}
        )

    monkeypatch.setattr(Config, "sized", briefly)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.syspath_prepend(tmp_path / "installed")
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))


def copy_in_place_of_download(line):
    if not SAMPLES.is_dir():
        pytest.skip(f"The open samples are not in {SAMPLES}.")
    for address, folder in DOWNLOADS.items():
        line = line.replace(address, shlex.quote(str(folder)))
    copy = 'wget() { mkdir "$2" && cp "${@:3}" "$2"; }'
    subprocess.run(["bash", "-ec", f"{copy}; {line}"], check=True)


def run_command(line):
    """The download and the installation use no network, and medarbor starts without a new process."""
    program, *words = shlex.split(line.partition("\n")[0], comments=True) or [":"]
    if program == "medarbor":
        cli.main([found for word in words for found in sorted(glob.glob(word)) or [word]])  # noqa: PTH207
    elif program == "wget":
        copy_in_place_of_download(line)
    elif program == "pip":
        offline = ["--quiet", "--no-index", "--no-build-isolation", "--target", "../installed"]
        subprocess.run([sys.executable, "-m", "pip", *words, *offline], check=True)
        importlib.invalidate_caches()
    else:
        subprocess.run(["sh", "-ec", line], check=True)


def run_page(page):
    names = {}
    for language, code in BLOCK.findall(PAGES[page].read_text()):
        if file := re.match(r"# ([\w/-]+\.\w+)\n", code):
            Path(file[1]).parent.mkdir(exist_ok=True)
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in COMMAND.findall(code.replace("\\\n", " ")):
                run_command(line)


@pytest.mark.parametrize("page", [p for p in PAGES if p not in TRIED_APART and blocks(p, "sh", "python")])
def test_the_examples_run(page, here, capsys):
    run_page(page)
    printed = capsys.readouterr().out
    assert "shape: (0," not in printed and "Empty DataFrame" not in printed
    if page == "first-run.md":  # the counts of rows and labels do not depend on a model
        for line in "".join(blocks(page, "text")[:2]).splitlines():
            assert " ".join(line.split()) in " ".join(printed.split())


def test_the_requests_to_the_service():
    bodies = re.findall(r"-d '(.*?)'", "".join(blocks("serving.md", "sh")), re.DOTALL)
    client = client_of("outcome", "medication")
    answers = [client.post("/predict", json=json.loads(body)).json() for body in bodies]
    assert [len(answer["predictions"]) for answer in answers] == [1, 5]


def extension(number):
    exec(blocks("extending.md", "python")[number], module := {})
    return module


def test_the_new_model(monkeypatch, tmp_path):
    module, events = extension(0), small_events()
    monkeypatch.setitem(MODELS, "bag", (module["Bag"], module["BagConfig"]))
    predictor = medarbor.train(events, "medication", "bag", out=tmp_path / "run")
    assert medarbor.load(tmp_path / "run").predict(events).equals(predictor.predict(events))
    figures = dict(predictor.evaluate(events).filter(metric="pr_auc").select("model", "value").rows())
    assert figures["bag"] > figures["frequency"]


def test_the_new_task(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, "next_medication", extension(1)["NextMedications"])
    train_tiny("arbor", "next_medication", out=tmp_path / "run")
    predictor = medarbor.load(tmp_path / "run")
    assert set(predictor.predict(small_events())["system"]) == {"ATC"}
    assert "accuracy_at_10" in predictor.evaluate(small_events())["metric"]


def test_the_new_format(monkeypatch, tmp_path):
    module = extension(2)
    monkeypatch.setitem(READERS, "problems", Reader(module["select"], module["read"], "problem_list"))
    (tmp_path / "PROBLEM_LIST.csv").write_text("MRN;Noted on;ICD10\n7;31.01.2024;i50.9\n")
    assert medarbor.read(tmp_path).select("visit_id", "code").rows() == [("day-2024-01-31", "I509")]


def test_the_new_source(monkeypatch, tmp_path):
    small_events().write_ipc(tmp_path / "events.feather")
    monkeypatch.setattr(listing, "File", extension(3)["Feather"])
    assert medarbor.read(tmp_path / "events.feather").equals(medarbor.read(small_events()))


def test_the_reference_has_every_command_and_public_name():
    text = PAGES["reference.md"].read_text()
    for name in [*medarbor.__all__, *(command.__name__ for command in cli.COMMANDS)]:
        assert re.search(rf"`{name}[`(]", text), name


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_the_flags_shown(page):
    text = PAGES[page].read_text().replace("\\\n", " ")
    for command, rest in re.findall(r"^ *medarbor ([a-z]+) (.*--.*)", text, re.MULTILINE):
        if command in cli.app:
            known = {each.name for each in cli.app[command].assemble_argument_collection()}
            assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= known


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

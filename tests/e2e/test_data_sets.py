"""data_dir as a Hugging Face data set: on a hub on loopback, and in a folder."""

import json
import random
import re
import shutil
import socket
import subprocess
from fnmatch import fnmatchcase

import pytest
from data_sets import LAYOUTS, TWO_CONFIGS, names_in, rows_of, write_files, write_layout
from harness import BUILD, GPT
from mock_hub import MockHub

REPO, ADDRESS = "datasets/acme/rows", "hf://datasets/acme/rows"


class User:
    def __init__(self, job, folder, hub):
        self.make_job, self.folder, self.hub = job, folder / "rows", hub
        self.cache = folder / "home" / "hub" / "datasets--acme--rows"

    def publish(self, names, configs=None, revision="main"):
        shutil.rmtree(self.folder, ignore_errors=True)
        return self.hub.publish(REPO, write_files(self.folder, names, configs), revision)

    def job(self, train=ADDRESS, evaluation=None, **changes):
        self.hub.requests.clear()
        if evaluation:
            changes["eval_input__data_dir"] = str(evaluation)
        return self.make_job(GPT, train_input__data_dir=str(train), **changes)

    def taken(self, *locations, env=None, **changes):
        """The files of each input, as the log has them. An input that names no processor is looked
        into early, and so would come first."""
        if len(locations) > 1 and "train_input__data_processor" not in changes:
            changes.setdefault("eval_input__data_processor", GPT["train_input"]["data_processor"])
        self.log = self.job(*locations, **changes).run("--max_steps=1", env=env).log()
        return [names.split(", ") for names in re.findall(r" file\(s\): (.*)", self.log)]

    def refused(self, *locations, env=None, **changes):
        return self.job(*locations, **changes).refused(env=env)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home", "no_proxy": "*"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield hub


@pytest.fixture
def user(job, tmp_path, hub):
    return User(job, tmp_path, hub)


@pytest.mark.parametrize("cloned", [False, True], ids=["hub", "clone"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_input_takes_its_split_and_nothing_else_is_downloaded(user, hub, name, cloned):
    layout = LAYOUTS[name]
    hub.publish(REPO, write_layout(user.folder, layout))
    location = f"{user.folder if cloned else ADDRESS}/{layout.config}"
    train, evaluation = names_in(layout.train), names_in(layout.evaluation)
    if evaluation:
        assert user.taken(location, location) == [train, evaluation]
    else:
        assert user.taken(location) == [train]
    assert set(hub.downloads()) == (set() if cloned else {"README.md", *train, *evaluation})
    if not evaluation:
        assert "train_input.validation_split" in user.refused(location, location)


def test_the_training_is_that_on_the_files_and_the_hub_is_asked_once(user, hub):
    commit = user.publish("train-1.jsonl train-2.jsonl test.jsonl")
    files = [str(user.folder / f"train-{number}.jsonl") for number in (1, 2)]
    direct = user.make_job(GPT, train_input__data_dir=files).run()
    assert user.job(train_input__data_processor=None).run().column("loss") == direct.column("loss")
    asked = [(request.method, request.target) for request in hub.requests]
    assert len(asked) - len(set(asked)) <= 1  # the README also names the commit
    assert (user.cache / "snapshots" / commit / "train-1.jsonl").is_symlink()
    assert (user.cache / "refs" / "main").read_text() == commit
    assert user.taken() and len(hub.requests) == 1
    assert user.taken(f"{ADDRESS}@{commit}") and not hub.requests


def test_the_log_names_the_files_of_an_evaluation_whose_processor_is_inferred(user):
    user.publish("train.jsonl test.jsonl")
    taken = user.taken(ADDRESS, ADDRESS, eval_input__data_processor=None)
    assert sorted(taken) == [["test.jsonl"], ["train.jsonl"]]


def test_the_key_split_chooses(user):
    shard = "data/{}-00000-of-00001.jsonl".format
    user.publish(" ".join(map(shard, ["train_sft", "test_sft", "dev"])))
    assert "no split train, only dev, test_sft, train_sft; name one" in user.refused()
    for location in (ADDRESS, f"{ADDRESS}/data/", user.folder):
        taken = user.taken(location, location, train_input__split="train_sft")
        assert taken == [[shard("train_sft")], [shard("dev")]]
    assert "no split nope" in user.refused(train_input__split="nope")
    assert "no splits" in user.refused(user.folder / shard("dev"), train_input__split="dev")


@pytest.mark.parametrize(
    ("path", "train", "evaluation"),
    [
        ("a/test.jsonl", "a/test.jsonl", "a/test.jsonl"),
        ("notes.md", "notes.md", "notes.md"),
        ("a", "a/train.jsonl", "a/test.jsonl"),
        ("a/*.jsonl", "a/train.jsonl", "a/test.jsonl"),
        ("b/[12].*", "b/1.jsonl b/2.jsonl", "b/1.jsonl b/2.jsonl"),
        ("c/dev", "c/dev/1.jsonl", "c/dev/1.jsonl"),
        ("b", "b/1.jsonl b/2.jsonl b/3.jsonl", None),
    ],
)
def test_a_path_is_a_file_a_folder_or_a_glob(user, path, train, evaluation):
    names = "a/train.jsonl a/test.jsonl b/1.jsonl b/2.jsonl b/3.jsonl c/dev/1.jsonl notes.md"
    user.publish(names, TWO_CONFIGS)
    location = f"{ADDRESS}/{path}"
    if evaluation:
        assert user.taken(location, location) == [train.split(), evaluation.split()]
    else:
        assert user.taken(location) == [train.split()]
        assert "validation_split" in user.refused(location, location)


def test_globs_match_as_a_plain_recursion_says(user):
    def matches(glob, name):
        if glob[:1] == ["**"]:
            return matches(glob[1:], name) or (bool(name) and matches(glob, name[1:]))
        if not glob or not name:
            return glob == name
        return fnmatchcase(name[0], glob[0]) and matches(glob[1:], name[1:])

    dice = random.Random(0)
    names = {"/".join([*dice.choices("ab", k=dice.randrange(5)), "x.jsonl"]) for _ in range(12)}
    user.publish(" ".join(names))
    for _ in range(25):
        glob = [*dice.choices(["**", "**", "*", "a", "[b]"], k=dice.randrange(1, 4)), "x*"]
        expected = sorted(name for name in names if matches(glob, name.split("/")))
        location = "/".join([ADDRESS, *glob])
        if expected:
            assert user.taken(location) == [expected]
        else:
            assert "no data file" in user.refused(location)


def test_revisions_may_have_slashes(user):
    user.publish("rows.py urls.json")
    message = user.refused()
    assert "loading script" in message and "@refs/convert/parquet" in message
    user.publish("old/train.jsonl", revision="refs/pr/7")
    user.publish("old/train.jsonl", revision="work/v1")
    for revision in ("refs/pr/7", "refs%2Fpr%2F7", "work%2Fv1"):
        assert user.taken(f"{ADDRESS}@{revision}/old") == [["old/train.jsonl"]]
    assert "no revision v9" in user.refused(ADDRESS + "@v9")


def test_the_hubs_conversion_has_a_folder_for_each_config(user, hub):
    names = "en/train/0000.parquet en/test/0000.parquet fr/train/0000.parquet"
    user.publish(names, revision="refs/convert/parquet")
    assert "en, fr; choose one" in user.refused(ADDRESS + "@refs/convert/parquet")
    user.job(ADDRESS + "@refs/convert/parquet/en").run("--validate_only", status=None)
    assert hub.downloads() == ["en/train/0000.parquet"]


@pytest.mark.parametrize(
    ("names", "configs", "path", "words"),
    [
        ("en/a.jsonl", TWO_CONFIGS, "", f"default: en, fr; choose one, as in {ADDRESS}/en"),
        ("en/a.jsonl", TWO_CONFIGS, "/de", "its configs are en, fr"),
        ("en/b.jsonl", TWO_CONFIGS, "/en", "has no data files"),
        ("images.zip", None, "", "among README.md, images.zip"),
        ("a.jsonl", [{"config_name": "x", "data_files": "../a.jsonl"}], "", "lacks ../a.jsonl"),
        (
            "a.jsonl",
            [{"config_name": "x", "data_files": "a.jsonl", "nrows": 2}],
            "",
            f"option nrows, which trainhost does not follow; to read them as they are, name them, "
            f"as in {ADDRESS}/a.jsonl",
        ),
        ("a.jsonl", [{"data_files": "a.jsonl"}], "", "has no config_name"),
        ("a.jsonl", [{"config_name": "x", "data_files": [{"path": "a"}]}], "", "a split and a"),
    ],
)
def test_what_cannot_be_chosen_is_refused_by_name(user, hub, names, configs, path, words):
    user.publish(names, configs)
    assert words in user.refused(ADDRESS + path) and hub.downloads() == ["README.md"]


def test_any_card_gives_files_or_one_message(user):
    dice = random.Random(0)
    card = (write_layout(user.folder, LAYOUTS["card"]) / "README.md").read_text()
    pieces = ["[", "{", ": ", "- ", "\n", "null", "*", "&a ", "../", "---\n", "[[1]]", "{a: b}"]
    for _ in range(40):
        start = dice.randrange(len(card))
        text = card[:start] + dice.choice(pieces) + card[start + dice.randrange(12) :]
        (user.folder / "README.md").write_text(text)
        done = user.job(user.folder, train_input__split="train")
        assert done.run("--validate_only", status=None).last.returncode in (0, 2), text


@pytest.mark.parametrize(
    "name", ["/train.jsonl", "a/../../../../train.jsonl", "a\\..\\train.jsonl"]
)
def test_a_name_from_the_server_never_leads_out_of_the_cache(user, hub, tmp_path, name):
    commit = user.publish("", [{"config_name": "x", "data_files": name}])
    hub.repos[REPO][commit][1][name] = rows_of(name).encode()
    assert "leads out of its folder" in user.refused()
    assert not list(tmp_path.rglob("*train.jsonl"))


def test_the_cache_serves_offline_and_when_the_hub_fails(user, hub):
    user.publish("train.jsonl test.jsonl")
    offline = {"HF_HUB_OFFLINE": 1}
    assert "HF_HUB_OFFLINE" in user.refused(env=offline)
    assert user.taken() == user.taken(env=offline) == [["train.jsonl"]] and not hub.requests
    assert "test.jsonl is not in the cache" in user.refused(ADDRESS, ADDRESS, env=offline)
    hub.faults["HEAD", "README.md"] = [503] * 9
    assert user.taken() == [["train.jsonl"]] and user.log.count("may be out of date") == 1
    hub.faults = {("GET", "tree"): [503, "cut"]}
    user.publish("train.jsonl train-2.jsonl")
    assert user.taken() == [["train-2.jsonl", "train.jsonl"]]


def test_a_cache_without_a_list_serves_unless_shards_are_missing(user):
    shards = [f"data/train-0000{number}-of-00002.jsonl" for number in range(2)]
    commit = user.publish(" ".join(shards))
    user.taken()
    shutil.rmtree(user.cache / "trees")
    assert user.taken(env={"HF_HUB_OFFLINE": 1}) == [shards]
    (user.cache / "snapshots" / commit / shards[1]).unlink()
    assert "not in the cache" in user.refused(env={"HF_HUB_OFFLINE": 1})


def test_a_name_with_of_and_a_year_is_no_shard(user):
    user.publish("train-best-of-2023.jsonl")
    user.taken()
    shutil.rmtree(user.cache / "trees")
    assert user.taken(env={"HF_HUB_OFFLINE": 1}) == [["train-best-of-2023.jsonl"]]


def test_a_later_session_of_one_process_sees_the_folder_as_it_is_then(tmp_path):
    (tmp_path / ".gitattributes").write_text("*.parquet filter=lfs\n")
    (tmp_path / "train-a.jsonl").write_text("version https://git-lfs.example/spec\n")
    plugin = BUILD / "install" / "lib" / "trainhost" / "hub-hf.so"
    command = [BUILD / "tests" / "fetch", plugin, *[tmp_path, "data"] * 3]
    found = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as asker:
        for name in ("train-a.jsonl", "train-b.jsonl", "notes"):
            found.append(asker.stdout.readline().split())
            (tmp_path / name).write_text(rows_of(name))
            print(file=asker.stdin, flush=True)
    assert found == [["failed"], ["train-a.jsonl"], ["train-a.jsonl", "train-b.jsonl"]]


def test_a_mirror_that_names_no_commits_works_and_its_updates_are_noticed(user, hub):
    hub.lacks = {"X-Repo-Commit", "X-Error-Code"}
    for name in ("a.jsonl", "b.jsonl"):
        hub.repos[REPO]["main"] = ("", {name: rows_of(name).encode()})
        assert user.taken() == user.taken(env={"HF_HUB_OFFLINE": 1}) == [[name]]
    hub.lacks.add("API")
    assert "no list of its files" in user.refused()


def test_a_gated_or_misspelt_data_set_is_explained(user, hub):
    user.publish("train.jsonl")
    assert "no such data set" in user.refused("hf://datasets/acme/rose")
    for address in ("hf://acme/rows", "https://example.invalid/rows", "hf://datasets/../x"):
        assert "hf://datasets/owner/name" in user.refused(address)
    hub.authorization = "Bearer hf_sesame"
    assert "HF_TOKEN" in user.refused()
    assert user.taken(env={"HF_TOKEN": "hf_sesame"}) and "sesame" not in user.log


def test_a_dry_run_goes_on_without_the_hub(user):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{port.getsockname()[1]}"}
        assert "check the network" in user.job().run("--validate_only", env=endpoint).log()


def test_a_folder_of_save_to_disk_has_splits_and_its_notes_are_not_data(user):
    for split in ("train", "test"):
        write_files(user.folder / split, "data-0.jsonl cache-1.jsonl dataset_info.json")
        state = {"_data_files": [{"filename": "data-0.jsonl"}]}
        (user.folder / split / "state.json").write_text(json.dumps(state))
    (user.folder / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert user.taken(user.folder, user.folder) == [["train/data-0.jsonl"], ["test/data-0.jsonl"]]
    assert user.taken(user.folder / "train", user.folder / "test") == [["data-0.jsonl"]] * 2
    (user.folder / "train" / "data-0.jsonl").write_text(
        "version https://git-lfs.github.com/spec/v1"
    )
    assert "git lfs pull" in user.refused(user.folder)


def test_an_ordinary_folder_is_read_whole_unless_a_split_is_named(user):
    (write_files(user.folder, "train.jsonl test.jsonl") / "README.md").unlink()
    files = [str(user.folder / name) for name in ("test.jsonl", "train.jsonl")]
    direct = user.make_job(GPT, train_input__data_dir=files).run()
    assert user.job(user.folder).run().column("loss") == direct.column("loss")
    assert user.taken(user.folder, train_input__split="train") == [["train.jsonl"]]


def test_validation_split_holds_out_a_share_of_the_training_split(user, hub):
    user.publish("train.jsonl test.jsonl")
    done = user.job(train_input__validation_split=0.25).run()
    assert done.column("loss", "eval") and hub.downloads() == ["README.md", "train.jsonl"]


@pytest.mark.slow
def test_several_processes_hold_out_the_same_rows_of_a_data_set(user):
    user.publish("train-1.jsonl train-2.jsonl test.jsonl")
    flags = ["--max_steps=2", "--validation_split=0.3"]
    two, one = (user.job().run(*flags, f"--num_replicas={n}").metrics("eval")[0] for n in (2, 1))
    assert two["samples"] == one["samples"] and two["loss"] == pytest.approx(one["loss"], rel=1e-5)

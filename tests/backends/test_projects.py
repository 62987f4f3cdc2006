"""Projects as they are laid out, from a task to the packages that its script sees."""

import json
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import uv

from airflow_sm_torch.compat.exceptions import AirflowFailException
from airflow_sm_torch.job.errors import JobFailedError
from airflow_sm_torch.testing.files import make_tree
from tests.backends.engines import on_every_engine
from tests.docs.manual import assert_shown, example
from tests.support.clusters.daemons import NODE_PATH
from tests.support.packages import Index, add_wheel, repack

SEEN = """
import json, sys
from importlib import import_module, util
versions = {name: util.find_spec(name) and import_module(name).VERSION for name in sys.argv[1:]}
print("seen", json.dumps(versions))
"""
# A backend of a few lines, so that a build takes no second.
BACKEND = """
import os, tomllib, zipfile
def build_editable(folder, *_):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    name = project["name"]
    with zipfile.ZipFile(f"{folder}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.pth", os.path.abspath("src"))
        metadata = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n"
        wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return f"{name}-1-py3-none-any.whl"
build_wheel = build_editable
"""
BUILT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# So that none of this machine's settings or indexes counts.
PLAIN = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "AWS_EC2_METADATA_DISABLED": "true"}
OFFLINE = {**PLAIN, "PIP_NO_INDEX": "1"}
BOTH = pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
needs_aws = pytest.mark.needs_program


def project(name, dependencies=(), rest=""):
    listed = json.dumps(list(dependencies))
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {listed}\n{rest}\n'


def package(folder, name, dependencies=(), rest=""):
    return {
        f"{folder}/pyproject.toml": project(name, dependencies, rest) + BUILT,
        f"{folder}/backend.py": BACKEND,
        f"{folder}/src/{name}/__init__.py": f"VERSION = 'of {folder}'",
    }


def monorepo(root, settings=""):
    """The task's source_dir is its member src/."""
    extras = '[project.optional-dependencies]\nfast = ["quick"]\nall = ["acme[fast]"]\nslow = ["unwanted"]\n'
    sources = '[tool.uv.sources]\ncommon = {workspace = true}\n[dependency-groups]\ndev = ["unwanted"]'
    files = {
        "pyproject.toml": f'[tool.uv.workspace]\nmembers = ["src", "libs/*"]\n{settings}',
        **package("src", "acme", ["common[more]", "unwanted; os_name == 'nt'"], extras + sources),
        **package("libs/common", "common", ["tiny<3"], '[project.optional-dependencies]\nmore = ["more"]'),
        "src/src/acme/train.py": SEEN,
    }
    make_tree(root, files)


def wheels(folder, *names):
    for name in names:
        add_wheel(folder, *name.split())


def task_for(engine, *modules, environment=OFFLINE, files=None, **arguments):
    given = {"launcher": "plain", "arguments": modules, **arguments}
    return engine.task(files or {"fit.py": SEEN}, environment, **given)


def seen(engine, *modules, **arguments):
    task = task_for(engine, *modules, **arguments)
    task.run()
    engine.log = "\n".join(engine.lines(task))
    return json.loads(engine.log.partition("\nseen ")[2].partition("\n")[0])


def lock(folder, index, **variables):
    command = [uv.find_uv_bin(), "lock", "--no-cache", f"--default-index={index}", f"--project={folder}"]
    done = subprocess.run(command, env={"PATH": NODE_PATH, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def public(tmp_path):
    """An index with a stranger's packages under the private ones' names."""
    with Index(tmp_path / "public") as index:
        wheels(index.folder, "inhouse 99", "tiny 1", "common 99")
        yield index


@pytest.fixture
def private(tmp_path):
    with Index(tmp_path / "private", ("aws", "se/same-0123")) as index:
        wheels(index.folder, "inhouse 1")
        yield index


@on_every_engine(thorough=["ray"])
def test_a_monorepos_member_runs_with_its_sibling_on_every_back_end(engine):
    monorepo(engine.folder)
    wheels(engine.source / "wheels", "tiny 2", "tiny 3", "more 1", "quick 1", "unwanted 1", "common 99")
    modules = {"acme": "of src", "common": "of libs/common", "tiny": "2", "more": "1", "quick": "1"}
    given = {"entry_point": "-m acme.train", "requirements": "pyproject.toml[all]"}

    assert seen(engine, *modules, "unwanted", **given) == {**modules, "unwanted": None}
    assert "Installed 5 packages with uv" in engine.log
    cache = engine.log.partition("The cache is ")[2].partition(".\n")[0]
    assert bool(cache and any(Path(cache).iterdir())) == (engine.backend != "sagemaker")


@pytest.mark.slow
def test_the_guides_project_is_built_by_setuptools_and_trains(local_root, tmp_path, task_log):
    repack(tmp_path / "wheels", "setuptools")
    task = example("project_training", environment={**OFFLINE, "PIP_FIND_LINKS": str(tmp_path / "wheels")})

    assert not task.run()["model_is_empty"]
    assert_shown("projects", task_log())


def test_a_warm_pool_keeps_the_cache(sagemaker):
    request = sagemaker.submit(keep_alive_period_in_seconds=600)
    assert sagemaker.launch(request)["requirements"]["cache_dir"].startswith(
        "/opt/ml/sagemaker/warmpoolcache/"
    )


@pytest.mark.slow
def test_pip_installs_the_same_of_a_pyproject(local_engine):
    monorepo(local_engine.folder)
    wheels(local_engine.source / "wheels", "tiny 2", "tiny 3", "more 1", "quick 1", "common 99")
    given = {"requirements": "pyproject.toml", "environment": {**OFFLINE, "SM_TORCH_INSTALLER": "pip"}}

    modules = {"acme": "of src", "common": "of libs/common", "tiny": "2", "more": "1", "quick": None}
    assert seen(local_engine, *modules, **given) == modules
    assert "Installed 4 packages with pip" in local_engine.log


@BOTH
def test_a_lock_gives_exactly_its_packages_and_keeps_the_images_torch(
    installer, local_engine, public, private
):
    index = f'[[tool.uv.index]]\nname = "our-own"\nurl = "{private.url}"\nexplicit = true\n'
    monorepo(local_engine.folder, f'{index}[tool.uv.sources]\ninhouse = {{index = "our-own"}}')
    make_tree(local_engine.folder, package("libs/common", "common", ["tiny", "inhouse", "torch"]))
    wheels(public.folder, "quick 1", "unwanted 1", "nvidia-nccl-cu12 1")
    add_wheel(public.folder, "torch", version("torch").partition("+")[0], ["nvidia-nccl-cu12"])
    login = {"UV_INDEX_OUR_OWN_USERNAME": "aws", "UV_INDEX_OUR_OWN_PASSWORD": private.login[1]}
    lock(local_engine.folder, public.url, **login)
    wheels(public.folder, "tiny 2")
    add_wheel(public.folder, "inhouse", "1", ["a-strangers"])
    public.asked.clear()
    variables = {**PLAIN, **login, "PIP_INDEX_URL": public.url, "SM_TORCH_INSTALLER": installer}

    modules = {"acme": "of src", "common": "of libs/common", "tiny": "1", "inhouse": "1", "quick": "1"}
    found = seen(local_engine, *modules, "unwanted", requirements="uv.lock[fast]", environment=variables)

    assert found == {**modules, "unwanted": None}
    assert f"Installed 5 packages with {installer}" in local_engine.log
    assert f"Using the image's torch {version('torch')}. No CUDA library" in local_engine.log
    assert [
        path for path in public.asked if path.endswith(".whl") and "tiny" not in path and "quick" not in path
    ] == []
    assert "same-0123" not in local_engine.log


def test_a_pyprojects_own_index_is_followed_and_no_other(local_engine, public, private):
    settings = f"""
        [tool.uv.sources]
        inhouse = {{index = "ours"}}
        [[tool.uv.index]]
        name = "ours"
        url = "{private.url}"
        explicit = true
    """
    files = {"fit.py": SEEN, "pyproject.toml": "\ufeff" + project("app", ["inhouse", "tiny"], settings)}
    login = {"UV_INDEX_OURS_USERNAME": "aws", "UV_INDEX_OURS_PASSWORD": private.login[1]}
    variables = {**PLAIN, "PIP_INDEX_URL": public.url}
    given = {"files": files, "requirements": "pyproject.toml"}

    found = seen(local_engine, "inhouse", "tiny", environment=variables | login, **given)
    assert found == {"inhouse": "1", "tiny": "1"}
    with pytest.raises(JobFailedError, match=r"uv could not install the requirements.*inhouse"):
        task_for(local_engine, environment=variables, **given).run()
    assert not any("inhouse" in path for path in public.asked)


@pytest.mark.parametrize(
    "way",
    [
        {"requirements": []},
        {"environment": {"PYTHONPATH": "src"}},
        pytest.param({"requirements": ["."]}, marks=pytest.mark.slow),
    ],
    ids=["by itself", "PYTHONPATH", "installed by setuptools"],
)
def test_a_src_layout_runs(way, local_engine):
    built = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"'
    files = {
        "pyproject.toml": project("acme-trainer", rest=built),
        "src/acme_trainer/__init__.py": "VERSION = 'ours'",
        "src/acme_trainer/train.py": SEEN,
    }
    if way == {"requirements": ["."]}:
        repack(local_engine.source / "wheels", "setuptools")
    found = seen(local_engine, "acme_trainer", files=files, entry_point="-m acme_trainer.train", **way)
    assert found == {"acme_trainer": "ours"}


def test_a_slip_in_a_src_layouts_module_is_still_refused(local_engine):
    files = {"src/acme/__init__.py": "", "src/acme/train.py": ""}
    with pytest.raises(AirflowFailException, match=r'Did you mean "-m acme\.train"'):
        task_for(local_engine, files=files, entry_point="-m acme.trian", requirements=["."]).run()


@pytest.mark.parametrize(
    ("installer", "encoding"),
    [("uv", "utf-8-sig"), ("uv", "utf-16"), pytest.param("pip", "utf-16", marks=pytest.mark.slow)],
)
def test_what_a_requirements_file_refers_to_travels_with_it(installer, encoding, local_engine):
    root = local_engine.folder
    gpu = '-r base.txt  # shared\r\n\r\n--find-links "../my wheels"\r\n-e ../libs/common\r\n'
    gpu += "./one/lone-1-py3-none-any.whl"
    files = {
        "deps/GPU.TXT": gpu.encode(encoding),
        "deps/base.txt": "tiny\r--constraint=../pins.txt\n-r ../src/own.txt\n",
        "pins.txt": "tiny<3",
        "src/own.txt": "quick",
        "src/.gitignore": "own.txt",
        **package("libs/common", "common"),
    }
    make_tree(root, files)
    wheels(root / "my wheels", "tiny 2", "tiny 3", "quick 1")
    wheels(root / "deps" / "one", "lone 1")
    given = {"requirements": "../deps/GPU.TXT", "environment": {**OFFLINE, "SM_TORCH_INSTALLER": installer}}

    modules = {"tiny": "2", "quick": "1", "common": "of libs/common", "lone": "1"}
    assert seen(local_engine, *modules, **given) == modules
    assert f"Installed 4 packages with {installer}" in local_engine.log


def test_the_codes_own_requirements_and_a_list_may_refer_outside_too(local_engine):
    make_tree(local_engine.folder, {"base.txt": "tiny", **package("libs/common", "common")})
    wheels(local_engine.source / "wheels", "tiny 2", "tiny 3")
    files = {"fit.py": SEEN, "requirements.txt": "-r ../base.txt", "pins.txt": "tiny<3"}

    found = seen(
        local_engine, "tiny", "common", files=files, requirements=["-c", "pins.txt", "../libs/common"]
    )
    assert found == {"tiny": "2", "common": "of libs/common"}


def aws_variables(url):
    if not shutil.which("aws", path=NODE_PATH):
        pytest.skip("it needs the AWS CLI")
    keys = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "dummy-key"}
    return {**PLAIN, **keys, "AWS_DEFAULT_REGION": "us-west-2", "AWS_ENDPOINT_URL": url, "PATH": NODE_PATH}


@needs_aws
def test_an_index_in_secrets_manager_is_read_before_the_install(
    local_engine, double, private, public, tmp_path
):
    double.client("secretsmanager").create_secret(Name="index", SecretString=private.url_with(*private.login))
    settings = make_tree(tmp_path, {"pip.conf": f"[global]\nindex-url = {public.url}"}) / "pip.conf"
    variables = {**aws_variables(double.url), "PIP_CONFIG_FILE": str(settings)}
    given = {"requirements": ["inhouse"], "secrets": {"PIP_INDEX_URL": "secretsmanager://index"}}

    assert seen(local_engine, "inhouse", environment=variables, **given) == {"inhouse": "1"}
    with pytest.raises(JobFailedError, match="need the secret PIP_INDEX_URL, and so the AWS CLI must be on"):
        task_for(local_engine, environment={**variables, "PATH": str(tmp_path)}, **given).run()
    assert public.asked == []


@needs_aws
def test_codeartifact_is_logged_in_to_or_the_job_fails(local_engine, private, public):
    arn = "arn:aws:codeartifact:us-west-2:123456789012:repository/lab/python"
    variables = {**aws_variables(private.address), "PIP_INDEX_URL": public.url, "CA_REPOSITORY_ARN": arn}
    given = {"requirements": ["inhouse"], "environment": variables}
    with pytest.raises(JobFailedError, match="Cannot log in to the CodeArtifact repository python"):
        task_for(local_engine, **given).run()

    private.answers = {
        "/v1/authorization-token": {"authorizationToken": private.login[1]},
        "/v1/repository/endpoint": {"repositoryEndpoint": f"{private.address}/pypi/python/"},
    }
    assert seen(local_engine, "inhouse", **given) == {"inhouse": "1"}
    assert "/pypi/python/simple/inhouse/" in private.asked
    assert public.asked == []
    assert "same-0123" not in local_engine.log


@pytest.mark.parametrize(
    "line",
    ["", "--extra-index-url {}", "--extra-index-url \\\r\n    {}"],
    ids=["variable", "file", "continued line"],
)
def test_an_extra_index_that_refuses_its_login_is_not_passed_over(line, local_engine, private, public):
    url, variables = private.url_with("aws", "expired-0123"), {**PLAIN, "PIP_INDEX_URL": public.url}
    files = {"fit.py": "", "requirements.txt": f"{line.format(url)}\ninhouse"}
    variables |= {} if line else {"PIP_EXTRA_INDEX_URL": url}

    with pytest.raises(JobFailedError, match=r"The index http://127\S+ answers 401") as failure:
        task_for(local_engine, files=files, environment=variables).run()
    assert "expired" not in str(failure.value)
    assert public.asked == []


@pytest.mark.parametrize("has_netrc", [False, True])
def test_an_extra_index_that_wants_a_login_is_not_passed_over_in_silence(
    has_netrc, local_engine, private, public, tmp_path
):
    logins = "machine 127.0.0.1 login {} password {}\n".format(*private.login) * has_netrc
    variables = {**PLAIN, "PIP_INDEX_URL": public.url, "PIP_EXTRA_INDEX_URL": private.url}
    variables["NETRC"] = str(make_tree(tmp_path, {"netrc": logins}) / "netrc")

    assert seen(local_engine, "tiny", requirements=["tiny"], environment=variables) == {"tiny": "1"}
    assert (f"The index {private.url.rstrip('/')} answers 401" in local_engine.log) is not has_netrc


def test_settings_that_pip_cannot_read_do_not_lead_to_another_index(local_engine, private, public, tmp_path):
    lines = f"index-url = {private.url_with(*private.login)}"
    settings = make_tree(tmp_path, {"pip.conf": lines}) / "pip.conf"
    variables = {**PLAIN, "PIP_CONFIG_FILE": str(settings), "PIP_INDEX_URL": public.url}

    with pytest.raises(JobFailedError, match=r"pip.conf cannot be read: MissingSectionHeader") as failure:
        task_for(local_engine, requirements=["inhouse"], environment=variables).run()
    assert "same-0123" not in str(failure.value)
    assert public.asked == []


def test_an_index_that_is_commented_out_counts_for_nothing(local_engine, private, public):
    old = private.url_with("aws", "expired-0123")
    lines = [f"# --index-url {public.url}", f"inhouse  # was: --extra-index-url {old}"]
    files = {"fit.py": SEEN, "requirements.txt": "\r\n".join(lines)}
    variables = {**PLAIN, "PIP_INDEX_URL": private.url_with(*private.login)}

    assert seen(local_engine, "inhouse", files=files, environment=variables) == {"inhouse": "1"}
    assert "with uv" in local_engine.log
    assert public.asked == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("requirements.txt", "--index-url {}\ninhouse"),
        ("requirements.txt", "\ufeff--index-url {}\r\ninhouse"),
        ("pyproject.toml", project("a", ["inhouse"], '[[tool.uv.index]]\nurl = "{}"\ndefault = true')),
        ("pyproject.toml", project("a", ["inhouse"], '[[tool.uv.index]]\nurl = "{}"')),
    ],
    ids=["--index-url", "after a BOM", "uv's default index", "uv's first index"],
)
def test_a_projects_index_wins_over_the_images_mirror(file, text, local_engine, private, public, tmp_path):
    extra = f"extra-index-url = {public.url}" * (file == "pyproject.toml")
    settings = make_tree(tmp_path, {"pip.conf": f"[global]\nindex-url = {public.url}\n{extra}"}) / "pip.conf"
    files = {"fit.py": SEEN, file: text.format(private.url_with(*private.login))}
    given = {"files": files, "requirements": file, "environment": {**PLAIN, "PIP_CONFIG_FILE": str(settings)}}

    assert seen(local_engine, "inhouse", **given) == {"inhouse": "1"}
    assert "with uv" in local_engine.log
    assert public.asked == []


POETRY = '[tool.poetry]\nname = "a"\n[[tool.poetry.source]]\nname = "ours"\nurl = "https://a.example"\n'


@pytest.mark.parametrize(
    ("files", "arguments", "complaint"),
    [
        ({}, "a/pyproject.toml", r"requirements is 'a/pyproject\.toml'\. There is no "),
        ({"pyproject.toml": project("a")}, "uv.lock", r"requirements is 'uv\.lock'\. There is no "),
        ({"pyproject.toml": "[project"}, "pyproject.toml", "It is not valid TOML"),
        ({"pyproject.toml": "[tool.ruff]"}, "pyproject.toml", "It lists no dependencies"),
        (
            {"pyproject.toml": '[project]\ndependencies = "a"'},
            "pyproject.toml",
            "dependencies must be a list",
        ),
        ({"pyproject.toml": project("a", ["b c"])}, "pyproject.toml", "'b c' is no valid dependency"),
        ({"pyproject.toml": project("a")}, "pyproject.toml[gpu]", "It has no extra 'gpu'"),
        ({"pyproject.toml": POETRY + BUILT}, "pyproject.toml", r"\[\[tool\.poetry\.source]] is not read"),
        (
            {"pyproject.toml": project("a", ["b"], '[tool.uv.sources]\nb = {path = "../b"}')},
            "pyproject.toml",
            r"Its source of b, .*/b, does not exist",
        ),
        (
            {"pyproject.toml": project("a", ["b"], "[tool.uv.sources]\nb = {workspace = true}")},
            "pyproject.toml",
            "Its workspace has no member b",
        ),
        ({"pyproject.toml": project("a"), "uv.lock": "version = 99"}, "uv.lock", "uv cannot read it"),
        ({"poetry.lock": ""}, "poetry.lock", "Only uv's lock is read"),
        ({}, ["a.txt", "uv.lock"], "Name one file"),
        ({}, {"requirements": "uv.lock", "source_dir": "s3://bucket/code/"}, "A lock cannot be read in S3"),
        (
            {},
            {"environment": {"CA_REPOSITORY_ARN": "lab/python"}},
            "'lab/python'. Write arn:aws:codeartifact",
        ),
    ],
)
def test_a_project_that_cannot_be_installed_is_refused_before_any_job(
    files, arguments, complaint, local_engine, double
):
    task = task_for(local_engine, files={"fit.py": "", **files})
    for name, value in (arguments if isinstance(arguments, dict) else {"requirements": arguments}).items():
        setattr(task.operator, name, value)

    with pytest.raises(AirflowFailException, match=complaint):
        task.run()
    assert local_engine.jobs() == []


def test_a_lock_that_is_older_than_its_project_is_refused(local_engine, public):
    make_tree(local_engine.source, {"pyproject.toml": project("a", ["tiny"])})
    lock(local_engine.source, public.url)
    files = {"fit.py": "", "pyproject.toml": project("a", ["tiny>=2"])}

    with pytest.raises(AirflowFailException, match=r"which asks for tiny>=2\. Run `uv lock`"):
        task_for(local_engine, files=files, requirements="uv.lock").run()

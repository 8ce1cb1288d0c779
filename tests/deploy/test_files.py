"""What can be checked of the deployment files without Docker's engine or Kubernetes."""

import json
import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from service.settings import Settings
from tests.deploy.stack import SECRETS, compose_config, image_environment
from tests.helpers import REPOSITORY
from workers.telemetry import TELEMETRY_OFF

VARIABLES = {**SECRETS, "DPL_DATA": "/data"}


@pytest.fixture(scope="module")
def manifests():
    folder = REPOSITORY / "deploy/kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    found = (each for name in files for each in yaml.safe_load_all((folder / name).read_text()))
    return {(each["kind"], each["metadata"]["name"]): each["spec"] for each in found}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIABLES)
def test_compose_has_no_default_for_a_secret_or_the_data(name):
    refusal = compose_config(VARIABLES | {name: ""})
    assert (refusal.returncode != 0, name in refusal.stderr) == (True, True)


@pytest.mark.slow
def test_compose_publishes_only_on_loopback_and_runs_nothing_as_root():
    services = json.loads(compose_config(VARIABLES).stdout)["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    [ours] = re.findall(r"^USER (\S+)", (REPOSITORY / "deploy/Dockerfile").read_text(), re.MULTILINE)
    users = {each.get("user") or (ours if "dpl" in each["image"] else "root") for each in services.values()}
    assert users == {"1000:1000", "postgres"}


def test_every_dependency_is_pinned_within_its_range():
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    pins = [line for line in lines if not line.startswith("#")]
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    versions = {canonicalize_name(name): version for name, version in (pin.split("==") for pin in pins)}
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    for dependency in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        version = versions.get(canonicalize_name(dependency.name))
        assert version, f"constraints.txt lacks {dependency.name}"
        assert version in dependency.specifier, f"constraints.txt pins {version}, outside {dependency}"


@pytest.mark.parametrize(
    ("file", "constraints"),
    [("Makefile", "constraints.txt"), ("deploy/Dockerfile", "/source/constraints.txt")],
)
def test_every_install_uses_the_pinned_versions(file, constraints):
    installs = re.findall(r"^[^#\n]*pip install .*", (REPOSITORY / file).read_text(), re.MULTILINE)
    assert installs
    assert [line for line in installs if f"--constraint {constraints} " not in line] == []


def test_changed_pins_reach_the_virtual_environment_and_the_image():
    [inputs] = re.findall(r"^\.venv/installed:(.*)", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert "constraints.txt" in inputs.split()
    assert "!constraints.txt" in (REPOSITORY / ".dockerignore").read_text().split()


def test_the_image_turns_telemetry_off():
    assert TELEMETRY_OFF.items() <= image_environment().items()


def test_every_pod_is_unprivileged_and_finds_its_volumes(manifests):
    ray = manifests["RayCluster", "dpl"]
    owners = [ray["headGroupSpec"], *ray["workerGroupSpecs"]]
    for owner in (*owners, *(spec for (kind, _), spec in manifests.items() if kind == "Deployment")):
        pod = owner["template"]["spec"]
        assert (pod["securityContext"]["runAsNonRoot"], pod["enableServiceLinks"]) == (True, False)
        claims = {each["name"]: each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"]}
        for mount in pod["containers"][0]["volumeMounts"]:
            assert ("PersistentVolumeClaim", claims[mount["name"]]) in manifests


def test_mlflow_asks_for_the_token_that_the_api_sends_it(manifests):
    def variables(name):
        [container] = manifests["Deployment", name]["template"]["spec"]["containers"]
        return {each["name"]: each.get("valueFrom") for each in container["env"]}

    services = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]
    assert services["mlflow"]["environment"]["DPL_TOKEN"] == "${DPL_TOKEN}"
    assert services["api"]["environment"]["DPL_MLFLOW_TOKEN"] == "${DPL_TOKEN}"
    api = variables("dpl-api")
    assert variables("dpl-mlflow")["DPL_TOKEN"] == api["DPL_MLFLOW_TOKEN"] == api["DPL_TOKEN"]


def test_the_apis_settings_are_real_and_describe_the_worker_group(manifests, monkeypatch):
    [api] = manifests["Deployment", "dpl-api"]["template"]["spec"]["containers"]
    for variable in api["env"]:
        assert variable["name"].removeprefix("DPL_").lower() in Settings.model_fields
        assert ("valueFrom" in variable) == bool(re.search("TOKEN|DATABASE", variable["name"]))
        monkeypatch.setenv(variable["name"], variable.get("value", "secret"))
    [group] = manifests["RayCluster", "dpl"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    node = {"CPU": int(limits["cpu"]), "GPU": int(limits["nvidia.com/gpu"])}
    assert Settings().autoscaled_nodes() == [node] * group["maxReplicas"]

"""Loads a backbone's weights from a file and from a stand-in for the hub."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
import torchvision
from huggingface_hub import constants
from safetensors.torch import save_file

from dpl_core.errors import InputError, InterruptionError, WorkError
from dpl_core.networks import weights
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.weights import new_segmenter, require_fitting_weights
from dpl_core.plan.hardware import Backbone
from dpl_core.plan.stages import FileWeights, HubWeights
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.documents import resolve_job
from dpl_core.store.files import file_digest
from tests.helpers import dpl, scene_job, write_job

NETWORKS = [
    ("test_resnet", "light"),
    ("test_efficientnet", "light"),  # timm builds it without the classifier's layers.
    ("test_convnext", "light"),  # timm renames its tensors when it cuts it.
    ("test_vit", "light"),
    ("test_resnet", "deeplab_v2"),
    pytest.param("vgg11", "fcn8s", marks=pytest.mark.slow),
]


def tensors_of(name, **options):
    return timm.create_model(name, **options).state_dict()


def saved(content, folder):
    torch.save(content, folder / "weights.pth")
    return folder / "weights.pth"


def from_file(path, backbone, head="light"):
    return new_segmenter(Architecture(backbone, 8, 3, head), FileWeights(file_digest(path), path))


def assert_loads_as_timm_does(path, backbone, head="light"):
    torch.manual_seed(0)
    expected = build_segmenter(Architecture(backbone, 8, 3, head), {"file": str(path)})
    torch.manual_seed(0)
    torch.testing.assert_close(
        from_file(path, backbone, head).state_dict(), expected.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(("backbone", "head"), NETWORKS)
def test_a_file_must_hold_the_whole_backbone(backbone, head, tmp_path):
    whole = tensors_of(backbone, num_classes=7)
    assert_loads_as_timm_does(saved(whole, tmp_path), backbone, head)
    bias = next(name for name in whole if name.endswith("bias"))
    for content, fault in [
        ({"nonsense": torch.zeros(3)}, "are missing"),
        ({name: tensor for name, tensor in whole.items() if name != bias}, f"missing, such as {bias}"),
        (whole | {bias: whole[bias] * torch.nan}, "are not finite"),
    ]:
        with pytest.raises(InputError, match=f"holds no weights of {backbone}.*{fault}"):
            from_file(saved(content, tmp_path), backbone, head)


@pytest.mark.parametrize(
    ("backbone", "deeper"), [("test_resnet", {"layers": (1, 2, 1, 1)}), ("test_vit", {"depth": 7})]
)
def test_a_deeper_network_is_not_cut_to_fit(backbone, deeper, tmp_path):
    with pytest.raises(InputError, match="are of a larger network"):
        from_file(saved(tensors_of(backbone, **deeper), tmp_path), backbone)


def test_files_load_as_people_save_them(tmp_path):
    whole = tensors_of("test_resnet")
    for content in [
        {"state_dict": {f"module.{name}": tensor for name, tensor in whole.items()}, "epoch": 3},
        {name: tensor for name, tensor in whole.items() if not name.endswith("num_batches_tracked")},
        tensors_of("test_resnet", num_classes=0) | {"projection.weight": torch.zeros(3)},
    ]:
        assert_loads_as_timm_does(saved(content, tmp_path), "test_resnet")
    save_file(whole, tmp_path / "weights.safetensors")
    assert_loads_as_timm_does(tmp_path / "weights.safetensors", "test_resnet")
    assert_loads_as_timm_does(saved(torchvision.models.resnet18().state_dict(), tmp_path), "resnet18")


def test_before_auto_has_chosen_a_file_may_be_of_any_backbone_that_it_could_choose(
    scenes, tmp_path, monkeypatch
):
    for size, name in {"SMALL": "test_vit", "BASE": "test_vit2", "LARGE": "test_vit3"}.items():
        monkeypatch.setattr(weights, size, Backbone(name, 0, 0))

    def check(saved_network, **segmenter):
        segmenter["weights"] = str(saved(tensors_of(saved_network), tmp_path))
        require_fitting_weights(resolve_job(scene_job(scenes, preset="auto", segmenter=segmenter)))

    check("test_vit2")
    with pytest.raises(InputError, match="holds no weights of test_vit "):
        check("test_vit2", backbone="test_vit")
    with pytest.raises(InputError, match=r"segmenter\.backbone"):
        check("test_resnet")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback that answers with its `status`, or not at all if that is None."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(server.status) if server.status else finished.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda _: None)  # The hub's client waits between its own tries.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        finished.set()
        server.shutdown()


def download_error():
    with pytest.raises(WorkError, match="could not be downloaded") as caught:
        new_segmenter(Architecture("test_resnet", 8, 3), HubWeights("main"))
    return caught.value


@pytest.mark.parametrize(
    ("status", "passes"), [(429, True), (500, True), (503, True), (401, False), (403, False), (404, False)]
)
def test_only_a_busy_or_failing_hub_is_an_interruption(hub, status, passes):
    hub.status = status
    assert isinstance(error := download_error(), InterruptionError) == passes
    assert str(status) in str(error)


def test_a_silent_hub_is_an_interruption(hub, monkeypatch):
    hub.status = None
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.02)
    monkeypatch.setattr("huggingface_hub.file_download._ETAG_RETRY_TIMEOUT", 0.02)
    assert isinstance(download_error(), InterruptionError)


def test_a_hub_that_cannot_be_reached_is_a_failure_with_a_remedy(hub):
    hub.shutdown()
    hub.socket.close()
    assert type(error := download_error()) is WorkError
    assert "set segmenter.weights" in str(error)


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_commands_refuse_a_file_of_no_network(scenes, tmp_path, capsys, command):
    path = saved({"nonsense": torch.zeros(3)}, tmp_path)
    job = write_job(tmp_path, scene_job(scenes, segmenter={"weights": str(path)}))
    outcome = dpl(capsys, command, job, "--json", *["--out", tmp_path / "out"] * (command == "run"))
    assert outcome.status == 2
    assert "holds no weights of test_resnet" in outcome.json["problems"][0]
    assert not (tmp_path / "out/.manifests").exists()  # The file may be mended.

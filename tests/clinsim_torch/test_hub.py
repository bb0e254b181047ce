"""Naming a checkpoint, getting all of it, and knowing it again."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, MINILM
from clinsim_torch.checkpoints.hub import UnavailableError, fetched_folder, from_folder, locate
from tests.clinsim_torch.brought import edit, modules, write_sharded, write_towers
from tests.mock_hub import REVISION, serving, using_hub


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fetch(command, tmp_path, cache):
    def run(teacher, endpoint):
        with using_hub(endpoint, tmp_path):
            return command(f"distill fetch --teacher {teacher} --student none --to carried", tmp_path)

    return run


@pytest.fixture
def encoder(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["minilm"], tmp_path / "encoder")


def put_in_cache(folder, hub_id, cache):
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    shutil.copytree(folder, repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)


def test_shards_and_modules_are_fetched_at_a_pinned_revision(fetch, tmp_path):
    sharded, dense = write_sharded(tmp_path / "a"), write_towers(tmp_path / "b", later=[modules.Dense(32, 8)])
    assert len(list(sharded.glob("*.safetensors"))) > 1
    with serving({"lab/a": sharded, "lab/b": dense, "lab/b/revision/v1.0": dense}) as (endpoint, _):
        done = fetch("lab/a --teacher lab/b@v1.0", endpoint)
    assert done.returncode == 0, done.stderr
    for source, folder in (("lab/a", sharded), ("lab/b@v1.0", dense), (f"lab/b@{REVISION}", dense)):
        assert locate(source, offline=True).trained_identity == from_folder(folder).trained_identity
    assert from_folder(fetched_folder(tmp_path / "carried", "lab/b@v1.0")).identity == from_folder(dense).identity
    assert locate("lab/a", tmp_path / "carried").weight_bytes > 300_000
    for other_revision in ("lab/b", "lab/b@v2", "lab/a@v1.0"):
        with pytest.raises(UnavailableError):
            locate(other_revision, tmp_path / "carried", offline=True)


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [(401, "RepoNotFound", "set HF_TOKEN"), (403, "GatedRepo", "set HF_TOKEN"), (404, "RevisionNotFound", "no branch")],
)
def test_a_hub_that_refuses_is_explained(fetch, status, code, advice):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            # A gated repository lists its files, and then withholds them.
            listed = code == "GatedRepo" and self.path.startswith("/api/")
            body = f'{{"id": "lab/a", "sha": "{REVISION}", "siblings": [{{"rfilename": "config.json"}}]}}' * listed
            self.send_response(200 if listed else status)
            self.send_header("X-Error-Code", code)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_HEAD(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = fetch("lab/a@v1", f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert done.returncode == 2
    assert advice in done.stderr


@pytest.mark.parametrize("name", ["minilm.", "modèle", "a--b", "lab/a@", "lab/a@../b"])
def test_a_name_that_is_no_hub_id_is_refused(name, cache):
    with pytest.raises(ClinsimError, match=r"neither a folder nor a valid hub id|no folder|cannot be had"):
        locate(name, offline=True)


def test_a_sentence_encoder_cached_without_its_pooling_is_not_taken_for_a_cross_encoder(cache, tmp_path, capsys):
    folder = write_towers(tmp_path / "encoder")
    shutil.rmtree(folder / "1_Pooling")
    put_in_cache(folder, "lab/listed", cache)
    for name in ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"):
        (folder / name).unlink()
    for hub_id in ("sentence-transformers/other", "lab/bare", MINILM):  # as transformers alone caches them
        put_in_cache(folder, hub_id, cache)
    for hub_id in ("lab/listed", "sentence-transformers/other"):
        with pytest.raises(UnavailableError, match=r"cached copy has no .*1_Pooling/config\.json"):
            locate(hub_id, offline=True)
    assert locate(MINILM, offline=True).two_towers
    assert not locate("lab/bare", offline=True).two_towers
    assert "read as a plain encoder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ('"StaticEmbedding", "path": ""', "a StaticEmbedding module"),
        ('"Transformer", "path": "0_Transformer"', "keeps its transformer in 0_Transformer/"),
    ],
)
def test_a_model_with_no_transformer_at_its_root_is_refused(tmp_path, first, cause):
    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.' + first[1:] + "}]")
    with pytest.raises(ClinsimError, match=cause):
        from_folder(tmp_path)


def by_files_alone(folder):
    """The identity under which stores hold a checkpoint that is no more than its files."""
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return fingerprint({name: checksum(folder / name) for name in names if name != "sentence_bert_config.json"})


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_named_checkpoint_keeps_its_stored_identity(checkpoints, name):
    assert from_folder(checkpoints[name]).identity == by_files_alone(checkpoints[name])


def test_the_length_limit_of_minilm_counts_only_when_it_is_used_as_it_is(encoder):
    identity, trained = from_folder(encoder).identity, from_folder(encoder).trained_identity
    edit(encoder / "sentence_bert_config.json", max_seq_length=256, do_lower_case=False)
    assert from_folder(encoder).identity == identity
    assert from_folder(encoder).trained_identity != trained


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("sentence_bert_config.json", {"max_seq_length": 64}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}),
        ("config_sentence_transformers.json", {"prompts": {"a": "query: "}, "default_prompt_name": "a"}),
        ("added_tokens.json", {"apixaban": 9999}),
        ("tokenizer_config.json", {"do_lower_case": False}),
    ],
)
def test_a_setting_that_changes_the_model_gives_it_its_own_identity(encoder, name, changes):
    edit(encoder / name, **changes)
    assert from_folder(encoder).identity != by_files_alone(encoder)

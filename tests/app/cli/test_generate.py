import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

from hetplan import LanguageModel, load_model
from partitioner.errors import InvalidModel
from tests.partitioner.runtime.decoders import TEMPLATE, WORDS, decoder, greedy, write_folder
from tests.partitioner.runtime.test_sessions import RNN, by_hand, frames, zeros
from tests.support import assert_same, chain, hetplan, noise, system_of

TURN = [1, 5, 3, 7, 8, 2]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(tokens):
    return " ".join(WORDS[token] for token in tokens if token > 2)


def generated(*arguments):
    done = hetplan("generate", *arguments, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


@pytest.mark.parametrize("fused", [True, False])
def test_a_prompt_goes_through_the_template_and_the_answer_is_streamed(fused):
    folder, expected = write_folder(Path("tiny"), fused), greedy(decoder(fused), TURN, 9)
    asked = folder, "--prompt", "w5 é w7 w8", "--max-tokens", 9, "--effort", 0.1
    result = generated(*asked)
    assert (result["prompt_tokens"], result["tokens"]) == (TURN, expected)
    assert result["text"] == words(expected) and result["seconds_per_token"] > 0
    assert (result["plan"]["model"]["name"], result["plan"]["generation"]["context"]) == (
        "tiny",
        200,
    )
    done = hetplan("generate", *asked)
    assert done.out == words(expected) + "\n" and "--max-tokens was reached" in done.err
    assert generated(*asked, "--raw")["prompt_tokens"] == TURN[1:-1]


def test_the_library_gives_each_piece_and_stops_at_the_folder_s_stop_token():
    expected = greedy(decoder(True), TURN, 30)
    stop = list(dict.fromkeys(expected))[4]
    folder = write_folder(Path("tiny"), stop=[stop])
    (folder / "chat_template.jinja").write_text(
        "\ufeff" + TEMPLATE.replace("<user>", "{% generation %}<user>{% endgeneration %}")
    )
    pieces = []
    with LanguageModel(folder / "model.onnx", system_of(), context=64) as model:
        result = model.generate("w5 é w7 w8", on_text=pieces.append)
    assert (result.tokens, result.stopped_by) == (expected[: expected.index(stop)], "stop_token")
    assert len(pieces) > 1 and "".join(pieces) == result.text


def test_token_ids_need_no_tokenizer_and_a_stored_plan_can_be_run():
    folder, expected = write_folder(Path("tiny")), greedy(decoder(True), [1, 2, 3], 5)
    (folder / "tokenizer.json").unlink()
    done = hetplan("plan", folder, "--context", 8, "-o", "plan.json")
    assert "At a context of 8 tokens" in done.out and "updated in place" in done.out
    result = generated(folder, "--plan", "plan.json", "--token-ids", "[1, 2,3]")
    assert (result["tokens"], result["text"], result["stopped_by"]) == (expected, "", "context")
    assert hetplan("explain", folder, "--context", 8).status == 0
    assert hetplan("export", folder, "--context", 8, "-o", "bundle").status == 0
    assert hetplan("run", "bundle").status == hetplan("run", folder).status == 0
    assert "also uses it" in hetplan("plan", folder, "-o", folder / "model.onnx.data").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "w5 " * 8, "--context", 10], "10 tokens, which leaves no room in a context"),
        (["--prompt", "w5", "--context", 201], "past the 200 of tiny"),
        (["--prompt", "\udcff"], "not valid text"),
        (["--token-ids", "1,two"], "not a list of numbers"),
        (["--token-ids", ""], "no tokens"),
        ([], "one of --prompt and --token-ids"),
    ],
)
def test_bad_requests_are_refused(flags, message):
    done = hetplan("generate", write_folder(Path("tiny")), *flags)
    assert (done.status, done.out) == (2, "") and message in done.err


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("genai_config.json", "{", "genai_config.json: not valid JSON"),
        ("genai_config.json", '{"model": {"decoder": {"filename": "../x"}}}', "outside its folder"),
        ("tokenizer.json", "{}", "tokenizer.json"),
        ("chat_template.jinja", "{{ raise_exception('no users') }}", "no users"),
        ("chat_template.jinja", "{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_broken_folder_names_its_fault(file, content, message):
    (write_folder(Path("tiny")) / file).write_text(content)
    done = hetplan("generate", "tiny", "--prompt", "w5")
    assert done.status == 2 and message in done.err


@pytest.fixture
def hub(monkeypatch):
    """Serves the folder `remote` as owner/name, and lists what was fetched."""
    fetched = []

    def files(repository):
        if repository != "owner/name":
            raise OSError("404")
        return [each.relative_to("remote").as_posix() for each in Path("remote").rglob("*.*")]

    def download(repository, name, local_files_only):
        fetched.append(name)
        Path("cache", name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(Path("remote", name), Path("cache", name).absolute())

    monkeypatch.setattr(huggingface_hub, "list_repo_files", files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return fetched


def test_an_address_on_the_hub_fetches_only_what_the_model_needs(hub):
    remote = write_folder(Path("remote"), fused=False)
    (remote / "onnx").mkdir()
    for name in ("model.onnx", "model.onnx.data"):
        (remote / name).rename(remote / "onnx" / name)
    onnx.save(chain(["Relu"]), remote / "onnx/other.onnx")
    (remote / "model.safetensors").write_text("large")
    for address in ("hf://owner/name", "hf://owner/name/onnx", "hf://owner/name/onnx/model.onnx"):
        asked = "--prompt", "w5 é w7 w8", "--max-tokens", 3, "--strategy", "host"
        assert generated(address, *asked)["tokens"] == greedy(decoder(False), TURN, 3)
    assert {"model.safetensors", "onnx/other.onnx"}.isdisjoint(hub)
    assert hetplan("run", "hf://owner/name/onnx/other.onnx").status == 0
    assert load_model("hf://owner/name").name == "name"
    for address, message in [
        ("hf://owner", "is not hf://OWNER/NAME"),
        ("hf://owner/nome", "cannot fetch hf://owner/nome"),
        ("hf://owner/name/onnx/othr.onnx", "does not exist.*other.onnx"),
    ]:
        with pytest.raises(InvalidModel, match=message):
            load_model(address)


@pytest.mark.parametrize("flags", [["--state", "h=next"], ["--plan", "plan.json", "--session"]])
def test_run_carries_state_from_file_to_file(flags):
    onnx.save(RNN, "rnn.onnx")
    hetplan("plan", "rnn.onnx", "--state", "h=next", "--shape", "x=1..4,8", "-o", "plan.json")
    Path("in").mkdir()
    for at, each in enumerate(frames(3)):
        np.save(f"in/{at}.npy", each["x"])
    done = hetplan("run", "rnn.onnx", "in", "--outputs", "out", *flags)
    assert done.status == 0, done.err
    for at, wanted in enumerate(by_hand(RNN, frames(3), zeros(2, 8))):
        assert_same(dict(np.load(f"out/{at}.npz")), wanted)
    assert "one at a time" in hetplan("run", "rnn.onnx", "in", "--workers", 2, *flags).err


def test_run_takes_a_range_and_holds_the_inputs_to_it():
    onnx.save(chain(["Relu"], ("n", 8)), "m.onnx")
    np.save("x.npy", noise(3, 8))
    asked = "run", "m.onnx", "--inputs", "x.npy", "--json", "--shape"
    assert json.loads(hetplan(*asked, "x=1/3,8").out)["plan"]["model"]["shapes"]["x"][0] == "1/3"
    assert "the plan is for [4..9, 8]" in hetplan(*asked, "x=4..9,8").err
    assert "a range is written 16..64" in hetplan(*asked, "x=1-9,8").err

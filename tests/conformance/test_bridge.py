import os
import subprocess

from tests.factories.energon import chat, members
from tests.factories.images import jpeg
from tests.training.samples import dataset, mixed_samples, run_trial_script, small, trial_request
from vlmprep import api


def test_vlmprep_inside_bridge(run_tests_in):
    done = run_tests_in("bridge", "tests/conformance/inside/bridge_checks.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_trial_script_runs_bridges_encoder_where_vlmprep_is_not_installed(
    env_python, processor_folder, tmp_path
):
    broken = {f"broken{index}": members(chat("<image>", "Red."), [jpeg()[:-200]]) for index in range(110)}
    samples = broken | mixed_samples()
    budget = small(seq_length=None, max_num_images=1)
    request = trial_request(
        dataset(tmp_path, samples), processor_folder("qwen3-vl"), "bridge-qwen", samples, budget
    )
    header, by_key, faults = run_trial_script(request, tmp_path, env_python("bridge"))
    assert header["encoder"] == "megatron.bridge.models.qwen_vl.data.energon:QwenVLTaskEncoder"
    assert header["versions"]["megatron-bridge"] == "0.8.0"
    assert {key: line["outcome"] for key, line in by_key.items()} == dict.fromkeys(broken, "dropped") | {
        "images": "skipped",
        "text": "delivered",
        "video": "delivered",
        "both": "delivered",
    }
    assert "max_num_images=1" in by_key["images"]["reason"]
    assert "truncated" in by_key["broken109"]["reason"]
    assert faults == []


def test_the_trial_script_says_when_bridge_is_absent(env_python, processor_folder, tmp_path):
    request = trial_request(tmp_path, processor_folder("qwen3-vl"), "bridge-qwen", [])
    header, _, _ = run_trial_script(request, tmp_path, env_python("energon-newest"))
    assert header["ran"] is False
    assert "No module named 'megatron.bridge'" in header["reason"]


def test_the_advised_install_serves_all_that_a_launch_runs(env_python, prepare, model, out, tmp_path):
    prepare([{"messages": chat("Q", "A")}] * 20)
    python, *install = api.train_command(out)["install_command"]
    subprocess.run([env_python("bridge"), *install, "--quiet", "--target", tmp_path / "site"], check=True)
    copy = [env_python("bridge"), "-m", "vlmprep", "copy-processor", model, "--output-dir", "copy"]
    subprocess.run(copy, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert python == "python" and (tmp_path / "copy" / "tokenizer.json").is_file()
    assert (tmp_path / "site/vlmprep/training/crude.yaml").is_file()

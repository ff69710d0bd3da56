import pytest

from tests.training.samples import dataset, mixed_samples, run_trial_script, trial_request


@pytest.mark.parametrize("module", ["automodel_checks", "automodel_training"])
def test_vlmprep_inside_automodel(run_tests_in, module):
    done = run_tests_in("automodel", f"tests/conformance/inside/{module}.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_trial_shows_that_automodels_collate_loses_media_with_the_native_processor(
    env_python, processor_folder, tmp_path
):
    samples = mixed_samples()
    request = trial_request(
        dataset(tmp_path, samples), processor_folder("kimi-k2.5"), "automodel-kimi", samples
    )
    header, by_key, (fault,) = run_trial_script(request, tmp_path, env_python("automodel"))
    assert (header["versions"]["nemo-automodel"], header["versions"]["transformers"]) == ("0.7.0", "5.18.0")
    assert {(line["outcome"], line["visual_tokens"]) for line in by_key.values()} == {("delivered", 0)}
    assert "no pixel_values" in by_key["images"]["reason"]
    assert "no pixel_values_videos" in by_key["video"]["reason"]
    assert fault["fault"] == "n_images_per_sample"
    assert "images are lost" in fault["reason"]


def test_the_encoders_under_the_transformers_release_that_automodel_pins(run_tests_in):
    done = run_tests_in("automodel", "tests/training/test_kimi.py", "tests/training/test_qwen_encoder.py")
    assert done.returncode == 0, done.stdout + done.stderr

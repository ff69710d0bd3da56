"""The Bridge and Automodel examples are run by the conformance tests."""

from tests.training.manual import run_example_under
from tests.training.samples import dataset, mixed_samples


def test_the_energon_example(tmp_path, processor_folder):
    variables = run_example_under("With plain Energon", dataset(tmp_path, mixed_samples()), processor_folder)
    assert len(variables["batch"]["input_ids"]) == 4
    assert variables["media"]


def test_the_kimi_example(tmp_path, processor_folder):
    folder = dataset(tmp_path, mixed_samples())
    variables = run_example_under("Kimi-K2.5 and NeMo Automodel", folder, processor_folder)
    assert [part["n_images_per_sample"].tolist() for part in variables["microbatches"]] == [[2, 0], [0, 1]]

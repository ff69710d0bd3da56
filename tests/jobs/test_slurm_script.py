import os
import subprocess

import pytest

from tests.factories.sources import write_mantis
from tests.support import stored
from vlmprep import UsageError, api


def test_the_script_passes_options_on_and_runs_its_share_under_any_folder_name(source, prepare, tmp_path):
    write_mantis(source, 6)
    out = tmp_path / "a b'; touch oops; $(touch oops)"
    options = {"slurm_partition": "cpu", "slurm_time": "1:00:00", "slurm_option": ["--comment=two words"]}
    script = prepare(to=out, slurm=True, dry_run=True, num_tasks=3, **options)["script"]
    assert not out.exists()
    assert "#SBATCH --partition=cpu\n#SBATCH --time=1:00:00\n#SBATCH --comment='two words'\n" in script
    prepare(to=out, download_only=True, max_samples_per_tar=2)
    subprocess.run(
        ["bash", "-c", script, "job", "1"],
        env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"},
        cwd=tmp_path,
        check=True,
    )
    assert [key[-1] for key in stored(out)] == ["4", "5"] and not (tmp_path / "oops").exists()


def test_an_option_cannot_add_a_line_to_the_script(prepare):
    with pytest.raises(UsageError, match="control character"):
        prepare(slurm=True, dry_run=True, slurm_account="a\ntouch oops")


def test_a_folder_that_slurm_cannot_log_in_is_refused(source, tmp_path, model):
    write_mantis(source)
    with pytest.raises(UsageError, match="backslash"):
        api.prepare_mantis(tmp_path / "a\\b", source_dir=source, model=model, slurm=True)

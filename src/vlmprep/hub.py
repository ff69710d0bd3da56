"""Downloads from the Hugging Face Hub, through the user's own cache, token and offline mode."""

import re
from pathlib import Path

from vlmprep.errors import UsageError, VlmprepError

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
# Settings and vocabulary only: no weights, and no code.
PROCESSOR_FILES = ("*.json", "*.jinja", "merges.txt", "*.model")
_REACH_TIMEOUT_SECONDS = 5


def fetch_processor(model_id: str) -> Path | None:
    """The cached or downloaded processor folder, or None if it can't be had."""
    from huggingface_hub import HfApi, snapshot_download

    try:
        cached = Path(
            snapshot_download(model_id, allow_patterns=list(PROCESSOR_FILES), local_files_only=True)
        )
        if any(cached.glob("*processor_config.json")) and (cached / "tokenizer_config.json").exists():
            return cached
    except (OSError, ValueError):
        pass
    try:
        # One short request first: a download would retry for minutes on an offline node.
        commit = HfApi().model_info(model_id, timeout=_REACH_TIMEOUT_SECONDS).sha
        return Path(snapshot_download(model_id, allow_patterns=list(PROCESSOR_FILES))) if commit else None
    except Exception:  # The client's errors differ by version and HTTP library. All mean the same here.
        return None


class HubDataset:
    """A dataset repository, pinned to one commit."""

    def __init__(self, repo: str, revision: str | None) -> None:
        from huggingface_hub import HfApi, snapshot_download

        self.repo = repo
        self._cached: Path | None = None
        try:
            info = HfApi().dataset_info(repo, revision=revision, timeout=30)
            self.commit = str(info.sha)
            self.files = sorted(sibling.rfilename for sibling in info.siblings or [])
        except Exception as error:
            try:
                self._cached = _cached_snapshot(repo, revision) or Path(
                    snapshot_download(repo, repo_type="dataset", revision=revision, local_files_only=True)
                )
            except (OSError, ValueError):
                cause = str(error).strip().partition("\n")[0]
                raise UsageError(
                    f"{repo} is not a local path, the Hub did not serve it ({cause}), and it is not in the "
                    "cache. Check the name and --revision; for a gated dataset run 'hf auth login'; for an "
                    "offline node, first run with --download-only where there is a network."
                ) from error
            self.commit = self._cached.name
            found = (path for path in self._cached.rglob("*") if path.is_file())
            self.files = sorted(path.relative_to(self._cached).as_posix() for path in found)

    def has(self, files: list[str]) -> bool:
        folder = self.fetch([])
        return all((folder / name).exists() for name in files)

    def fetch(self, files: list[str]) -> Path:
        """Download what is missing of `files`, and return the folder that holds them."""
        from huggingface_hub import constants, hf_hub_download

        if self._cached:
            return self._cached
        for name in files:
            try:
                hf_hub_download(self.repo, name, repo_type="dataset", revision=self.commit)
            except Exception as error:
                raise VlmprepError(
                    f"Could not download {name} of {self.repo}: {error}. Run the same command again to go on."
                ) from error
        return _repo_cache(self.repo, constants.HF_HUB_CACHE) / "snapshots" / self.commit


def _repo_cache(repo: str, cache: str) -> Path:
    return Path(cache) / f"datasets--{repo.replace('/', '--')}"


def _cached_snapshot(repo: str, revision: str | None) -> Path | None:
    """A download by commit leaves no record of the branch, so without --revision take the only snapshot."""
    from huggingface_hub import constants

    folder = _repo_cache(repo, constants.HF_HUB_CACHE)
    if (folder / "refs" / (revision or "main")).is_file():
        return None
    snapshots = list(folder.glob(f"snapshots/{revision or '*'}"))
    return snapshots[0] if len(snapshots) == 1 else None

"""The examples of docs/reference/encoders.md, pointed at local folders."""

import re

from tests.support import PROJECT

PAGE = PROJECT / "docs/reference/encoders.md"


def example_under(heading, language, dataset, processor_folder):
    section = PAGE.read_text().partition(f"## {heading}\n")[2]
    code = re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
    for name, family in {
        "Qwen/Qwen3-VL-8B-Instruct": "qwen3-vl",
        "kimi-processor": "kimi-k2.5",
    }.items():
        code = code.replace(name, str(processor_folder(family)))
    return code.replace("OUT", str(dataset))


def run_example_under(heading, dataset, processor_folder):
    """The variables that the example leaves."""
    variables = {}
    exec(example_under(heading, "python", dataset, processor_folder), variables)
    return variables

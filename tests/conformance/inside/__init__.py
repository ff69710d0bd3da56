"""Tests that run inside another environment. The files beside this folder start them."""

import tests.tuning  # noqa: F401

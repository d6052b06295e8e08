import pytest

pytest.importorskip("pyarrow", reason="needs pyarrow")

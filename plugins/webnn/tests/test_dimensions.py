import pytest

from decoders import appending
from opdock.errors import InvalidArgument
from opdock_webnn.export.dimensions import all_sizes


@pytest.mark.parametrize(
    ("name", "size"),
    [("a + b", 10), ("2*a - 1", 13), ("(a//2)", 3), ("floor(a/2 - 1/2) + 1", 4), ("ceiling(a/b)", 3), ("Max(1, b)", 3)],
)
def test_an_expression_is_worked_out(name, size):
    assert all_sizes(["a", name, "b"], {"a": 7, "b": 3})[name] == size


def test_a_size_that_is_given_overrides_a_stale_expression():
    assert all_sizes(["a", "a + 1"], {"a": 7, "a + 1": 11})["a + 1"] == 11


@pytest.mark.parametrize(
    "name", ["batch-size", "a + c", "a**a**a", "exit(a)", "a b", "floor()", "-" * 5000 + "a", "a/0 + c"]
)
def test_other_text_is_a_name(name):
    with pytest.raises(InvalidArgument, match="--dim"):
        all_sizes(["a", name], {"a": 7})
    assert all_sizes(["a", name], {"a": 7, name: 2})[name] == 2


@pytest.mark.parametrize("name", ["a/2", "1 - a", "1/(a - 7)"])
def test_an_expression_that_gives_no_size_is_an_error(name):
    with pytest.raises(InvalidArgument, match="Give it with --dim"):
        all_sizes(["a", name], {"a": 7})


def test_an_export_asks_only_for_the_parts(export, tmp_path, capsys):
    assert export(appending()) == 1
    assert "Give --dim batch=N --dim sequence=N --dim past=N." in capsys.readouterr().err
    assert export(appending(), "--dim=batch=1", "--dim=sequence=2", "--dim=past=5") == 0
    assert '{name: "attention_mask", dataType: "int64", shape: [1, 7]}' in (tmp_path / "out/model.js").read_text()
